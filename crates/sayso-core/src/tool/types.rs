//! The argument types: each turns every spelling of a value into the one that is checked and forwarded.

use std::{borrow::Cow, path::Path};

use rust_decimal::Decimal;
use serde_json::{Value, json};
use url::{Host, Url};

use crate::{
    config::{ArgConfig, ArgType},
    world::{self, World},
};

/// Linux's `PATH_MAX`. It also bounds the look-ups that resolving a path takes.
const MAX_PATH: usize = 4096;

/// Where a path argument is resolved.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub world: &'a dyn World,
    /// The config's folder.
    pub root: &'a Path,
    /// The policy's file or folder, from there.
    pub policy: &'a str,
}

/// Rewrites `value` in its normal form. The error completes "the argument `x` …" and never quotes it.
pub(super) fn normalise(
    kind: ArgType,
    config: &ArgConfig,
    value: &mut Value,
    site: Site<'_>,
) -> Result<(), String> {
    *value = match (kind, &*value) {
        (ArgType::String | ArgType::Shell | ArgType::Sql, Value::String(_))
        | (ArgType::Boolean, Value::Bool(_)) => return Ok(()),
        (ArgType::Boolean, _) => return Err("must be true or false".into()),
        (ArgType::Integer, _) => number(value, 0)?,
        (ArgType::Decimal, _) => number(value, config.places.unwrap_or(4))?,
        (ArgType::Path, Value::String(text)) => path(text, config.base.as_deref(), site)?.into(),
        (ArgType::Url, Value::String(text)) => String::from(url(text)?).into(),
        (ArgType::Uri, Value::String(text)) => uri(text)?.into(),
        (ArgType::Email, Value::String(text)) => email(text)?.into(),
        _ => return Err("must be a string".into()),
    };
    Ok(())
}

/// A normalised value as policy sees it: see [`Shape::seen`](super::Shape::seen).
pub(crate) fn view(kind: ArgType, value: &Value) -> Cow<'_, Value> {
    let parts = value.as_str().and_then(|text| match kind {
        ArgType::Url => Url::parse(text).ok().map(|url| {
            let (host, port) = (url.host_str().unwrap_or(""), url.port_or_known_default().unwrap_or(0));
            // Most servers read `//admin` as `/admin`.
            let mut path: Vec<char> = url.path().chars().collect();
            path.dedup_by(|a, b| (*a, *b) == ('/', '/'));
            json!({ "scheme": url.scheme(), "host": host, "port": port, "path": String::from_iter(path) })
        }),
        ArgType::Email => {
            text.split_once('@').map(|(_, domain)| json!({ "address": text, "domain": domain }))
        }
        ArgType::Integer | ArgType::Decimal => text.parse().ok().map(Value::Number),
        ArgType::Path | ArgType::Uri | ArgType::String | ArgType::Boolean | ArgType::Shell | ArgType::Sql => {
            None
        }
    });
    parts.map_or(Cow::Borrowed(value), Cow::Owned)
}

/// A JSON number's exact value, if it has at most 28 digits.
pub fn exact(digits: &str) -> Option<Decimal> {
    let (mantissa, exponent) = digits.split_once(['e', 'E']).unwrap_or((digits, "0"));
    let mantissa = Decimal::from_str_exact(mantissa).ok()?.normalize();
    let scale = i64::from(mantissa.scale()) - i64::from(exponent.parse::<i32>().ok()?);
    let widened = mantissa.mantissa().checked_mul(10i128.checked_pow(u32::try_from(-scale).unwrap_or(0))?)?;
    Decimal::try_from_i128_with_scale(widened, u32::try_from(scale).unwrap_or(0))
        .ok()
        .map(|it| it.normalize())
}

fn number(value: &Value, places: u32) -> Result<Value, String> {
    let written = match value {
        Value::Number(number) => number.clone(),
        Value::String(text) => text.parse().map_err(|_| "must be a number, in plain digits")?,
        _ => return Err("must be a number".into()),
    };
    let precise = exact(written.as_str()).ok_or("has too many digits")?;
    let rounded = precise.round_dp(places).normalize();
    if precise != rounded && !is_noise(precise, places) {
        return Err(match places {
            0 => "must be a whole number".into(),
            _ => format!("may have at most {places} decimal places"),
        });
    }
    let text = rounded.to_string();
    Ok(match value {
        Value::String(_) if precise == rounded && !written.as_str().contains('e') && places > 0 => {
            value.clone()
        }
        Value::String(_) => text.into(),
        _ => Value::Number(text.parse().map_err(|_| "must be a number")?),
    })
}

/// A float's error shows as a long tail of digits, far below the last place that counts.
fn is_noise(precise: Decimal, places: u32) -> bool {
    (15..=17).contains(&precise.mantissa().unsigned_abs().to_string().len())
        && (precise - precise.round_dp(places)).abs() < Decimal::new(1, places + 5)
}

/// For what a host program has computed: 39.980000000000004 becomes 39.98, which a rule can read. No type
/// says how many places are meant, so it moves by no more than a part in 10^12.
pub fn remove_float_noise(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove_float_noise),
        Value::Object(members) => members.values_mut().for_each(remove_float_noise),
        Value::Number(number) if number.as_str().len() > 15 => {
            let is_near = |it: &Decimal| (it - it.round_dp(4)).abs() < it.abs() * Decimal::new(1, 12);
            let noisy = exact(number.as_str()).filter(|it| it.scale() > 4 && is_noise(*it, 4) && is_near(it));
            let meant = noisy.map(|it| it.round_dp(4).normalize());
            let text = meant.map(|it| format!("{it}{}", if it.is_integer() { ".0" } else { "" }));
            if let Some(Ok(meant)) = text.map(|text| text.parse()) {
                *number = meant;
            }
        }
        _ => {}
    }
}

pub(crate) fn path(text: &str, base: Option<&str>, site: Site<'_>) -> Result<String, String> {
    if text.is_empty() || text.len() > MAX_PATH || text.contains('\0') {
        return Err(format!("must be a path of 1 to {MAX_PATH} bytes with no NUL"));
    }
    let from_home = |text: &str| match text.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            Ok(world::value_of("HOME", site.world)? + rest)
        }
        Some(_) => Err("must not start with `~name`; give the absolute path".to_owned()),
        None => Ok(text.to_owned()),
    };
    let absolute = match base {
        _ if Path::new(text).is_absolute() => text.into(),
        Some(base) => site.root.join(from_home(&world::expand(base, site.world)?)?).join(from_home(text)?),
        None => return Err("must be an absolute path".into()),
    };
    let resolved =
        site.world.resolve(&absolute).map_err(|error| format!("cannot be resolved: {}", error.kind()))?;
    resolved.into_os_string().into_string().map_err(|_| "leads to a path that is not UTF-8".into())
}

pub(crate) fn url(text: &str) -> Result<Url, String> {
    let invalid = |error| format!("must be an absolute URL ({error})");
    let mut url = Url::parse(text).map_err(invalid)?;
    if let Some(host) = url.host_str().filter(|host| !host.is_empty()) {
        // Schemes that the URL standard does not know get no host parsing from it.
        let host = match Host::parse(host.trim_end_matches('.')).map_err(invalid)? {
            Host::Ipv6(address) => address.to_ipv4_mapped().map_or(Host::Ipv6(address), Host::Ipv4),
            host => host,
        };
        url.set_host(Some(&host.to_string())).map_err(invalid)?;
    }
    if !url.cannot_be_a_base() {
        url.set_path(&plain_path(url.path())?);
    }
    Ok(url)
}

/// A URI that only its server understands, so little more than its escapes can be normalised.
fn uri(text: &str) -> Result<String, String> {
    if text.contains(char::is_control) || text.trim() != text {
        return Err("must be a URI, with no control characters or spaces around it".into());
    }
    let (scheme, rest) = text.split_once(':').unwrap_or(("", text));
    let colon = if scheme.len() + rest.len() < text.len() { ":" } else { "" };
    Ok(format!("{}{colon}{}", scheme.to_ascii_lowercase(), plain_path(rest)?))
}

/// Decodes the escapes that RFC 3986 makes equal to their characters, and refuses dot segments,
/// also ones that appear only once a server decodes `%2F` or reads `\` as `/`.
fn plain_path(text: &str) -> Result<String, String> {
    let mut pieces = text.split('%');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let escape =
            piece.split_at_checked(2).filter(|(hex, _)| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
        match escape.and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest))) {
            Some((byte, rest)) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                plain.push(char::from(byte));
                plain.push_str(rest);
            }
            Some((byte, rest)) => plain.push_str(&format!("%{byte:02X}{rest}")),
            None => plain.push_str(&format!("%25{piece}")),
        }
    }
    let decoded = plain.replace("%2F", "/").replace("%5C", "/");
    if decoded.split(['/', '\\', '?', '#', ';']).any(|segment| matches!(segment, "." | "..")) {
        return Err("must not hold `.` or `..` segments".into());
    }
    Ok(plain)
}

fn email(text: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_alphanumeric() || ".#$&'*+-/=?^_`{|}~".contains(c);
    let parts =
        text.trim().split_once('@').filter(|(local, _)| !local.is_empty() && local.chars().all(allowed));
    let domain = parts
        .filter(|(_, domain)| !domain.contains('%'))
        .map(|(_, it)| Host::parse(it.trim_end_matches('.')));
    match (parts, domain) {
        (Some((local, _)), Some(Ok(Host::Domain(domain))))
            if domain.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) =>
        {
            Ok(format!("{}@{domain}", local.to_lowercase()))
        }
        _ => Err("must be one plain address such as name@example.com, with no display name".into()),
    }
}
