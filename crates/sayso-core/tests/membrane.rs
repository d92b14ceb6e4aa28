//! The membrane's promises, held against serde_json and the JSONPath library as independent readers.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use sayso_core::{
    Proposal, Selector,
    membrane::{Masking, Masks, Message, Sent, Vault, Withheld},
};
use sayso_evidence::Hash;
use serde_json::{Value, json};

const KIND: &str = "ZZ";

fn vault(run: &str) -> Vault {
    Vault::new(Hash::of(&[run.as_bytes()]))
}

fn masks(paths: &[&str], patterns: &[&str]) -> Masks {
    let fields = paths.iter().map(|path| (path.parse().unwrap(), KIND.to_owned())).collect();
    Masks::new(
        &fields,
        &patterns.iter().map(|&name| name.to_owned()).collect::<Vec<_>>(),
        &Default::default(),
    )
}

fn try_mask(
    vault: &mut Vault,
    masks: &Masks,
    json: &str,
    sent: Option<&Proposal>,
) -> Result<Value, Withheld> {
    let masked = Masking { masks, sent: Sent::new(sent, None), vault }.mask(json, Message::Result)?;
    Ok(serde_json::from_str(masked.as_deref().unwrap_or(json)).unwrap())
}

fn mask(vault: &mut Vault, masks: &Masks, result: &Value) -> Value {
    try_mask(vault, masks, &result.to_string(), None).unwrap()
}

fn text(text: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": text }] })
}

/// Has the vault learn these, and returns their handles.
fn teach(vault: &mut Vault, values: &[String]) -> Vec<String> {
    let masked = mask(vault, &masks(&["$[*]"], &[]), &json!({ "structuredContent": values }));
    serde_json::from_value(masked["structuredContent"].clone()).unwrap()
}

/// A JSON string, in one of the ways that encoders write them.
fn quote(text: &str, style: u8) -> String {
    let units = |c: char| c.encode_utf16(&mut [0; 2]).to_vec();
    let spell = |c: char| match style % 4 {
        1 if !c.is_ascii() => units(c).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        2 if c == '/' => "\\/".to_owned(),
        3 if !c.is_ascii_lowercase() => units(c).iter().map(|unit| format!("\\u{unit:04X}")).collect(),
        _ => json!(c)
            .to_string()
            .chars()
            .skip(1)
            .take(json!(c).to_string().chars().count() - 2)
            .collect::<String>(),
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

/// A result with `prose` inside one more layer of JSON for each style.
fn wrapped(prose: &str, styles: &[u8]) -> String {
    let (outer, inner) = styles.split_last().unwrap();
    let nested = inner
        .iter()
        .fold(prose.to_owned(), |text, &style| format!("{{\"said\": [{}]}}", quote(&text, style)));
    format!(r#"{{"content":[{{"type":"text","text":{}}}]}}"#, quote(&nested, *outer))
}

fn unwrapped(result: &Value, layers: usize) -> String {
    let peel = |text: String, _| {
        serde_json::from_str::<Value>(&text).unwrap()["said"][0].as_str().unwrap().to_owned()
    };
    (1..layers).fold(result["content"][0]["text"].as_str().unwrap().to_owned(), peel)
}

fn unmasked(vault: &Vault, text: &str) -> String {
    let mut pieces = text.split("ZZ_");
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |all, piece| {
        all + vault.unmask(&format!("ZZ_{}", &piece[..13]), Some(KIND)).unwrap() + &piece[13..]
    })
}

fn awkward() -> impl Strategy<Value = String> {
    let pieces = [
        "a", "n", "u", "0", "\"", "\\", "/", "\n", "\t", "é", "東", "😀", "%", "%41", "\\u0041", "{", ":",
        " ", "@",
    ];
    vec(select(pieces.to_vec()), 0..5).prop_map(|pieces| pieces.concat())
}

fn tree() -> impl Strategy<Value = Value> {
    Just(Value::Null).prop_recursive(4, 40, 4, |inner| {
        let members = vec((select(vec!["a", "b", "é"]), inner.clone()), 0..4);
        prop_oneof![vec(inner, 0..4).prop_map(Value::from), members.prop_map(Value::from_iter)]
    })
}

fn leaves<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| leaves(item, found)),
        Value::Object(members) => members.values().for_each(|member| leaves(member, found)),
        _ => found.extend(value.as_str()),
    }
}

fn number_leaves(value: &mut Value, next: &mut usize) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| number_leaves(item, next)),
        Value::Object(members) => members.values_mut().for_each(|member| number_leaves(member, next)),
        _ => (*value, *next) = (format!("leaf-{next}-").into(), *next + 1),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn masking_and_unmasking_round_trip_through_any_escaping(
        ends in vec((awkward(), awkward()), 1..5),
        uses in vec((0..5usize, select(vec![" and ", "; ", " \"quoted\" ", " C:\\dir ", "\n"])), 1..8),
        styles in vec(any::<u8>(), 1..5),
    ) {
        let values: Vec<_> = ends.iter().enumerate().map(|(at, (before, after))| format!("{before}<val{at}>{after}")).collect();
        let mut vault = vault("one");
        let handles = teach(&mut vault, &values);
        prop_assert_eq!(&teach(&mut vault, &values), &handles);
        for (value, handle) in values.iter().zip(&handles) {
            prop_assert_eq!(vault.unmask(handle, Some(KIND)), Some(value.as_str()));
        }
        let prose: String = uses.iter().map(|(at, between)| format!("~{}~{between}", values[at % values.len()])).collect();
        let masked = try_mask(&mut vault, &Masks::default(), &wrapped(&prose, &styles), None).unwrap();
        prop_assert!(!masked.to_string().contains("val"), "{}", masked);
        prop_assert_eq!(unmasked(&vault, &unwrapped(&masked, styles.len())), prose);
    }

    #[test]
    fn no_value_survives_however_they_overlap(
        values in vec("[ab\\\\\"é]{6,9}", 1..12),
        pieces in vec((0..12usize, 0..6usize, "[ab\\\\\"é]{0,3}"), 1..10),
        styles in vec(any::<u8>(), 1..4),
    ) {
        let mut vault = vault("one");
        teach(&mut vault, &values);
        let piece = |(at, cut, more): &(usize, usize, String)| values[at % values.len()].chars().skip(*cut / 3).collect::<String>() + more;
        let prose: String = pieces.iter().map(piece).collect();
        let masked = try_mask(&mut vault, &Masks::default(), &wrapped(&prose, &styles), None).unwrap();
        let mut shown = Some(masked["content"][0]["text"].as_str().unwrap().to_owned());
        while let Some(text) = shown {
            // A handle is made of other letters, but for its tag.
            let bare: String = text.split("ZZ_").enumerate().map(|(at, piece)| format!("|{}", &piece[if at == 0 { 0 } else { 13 }..])).collect();
            shown = serde_json::from_str::<Value>(&text).ok().and_then(|json| Some(json["said"][0].as_str()?.to_owned()));
            let is_last = shown.is_none() && !text.starts_with('{');
            prop_assert!(!is_last || !values.iter().any(|value| bare.contains(value)), "{}", text);
            prop_assert!(is_last || !values.iter().any(|value| bare.contains(quote(value, 0).trim_matches('"')) && !value.contains(['"', '\\'])), "{}", text);
        }
    }

    #[test]
    fn a_path_masks_just_what_the_library_selects(
        mut root in tree(),
        paths in vec(vec(select(vec![".a", ".b", "['é']", ".*", "[*]", "[0]", "[1]", "..a", "..*", "..[1]", "[-1]", "[?@.a]", "['a','b']"]), 0..4), 1..3),
        as_text in any::<bool>(),
    ) {
        root = json!({ "a": root.clone(), "b": [root] });
        number_leaves(&mut root, &mut 0);
        let paths: Vec<_> = paths.iter().map(|steps| format!("${}", steps.concat())).collect();
        let [mut all, mut selected, mut allowed, mut left] = [const { Vec::new() }; 4];
        leaves(&root, &mut all);
        for path in &paths {
            // For a mask, one object also stands for a list of one.
            let as_item = ["$.*", "$[*]", "$[?@.a]"].iter().find_map(|start| path.strip_prefix(start)).map(|rest| format!("${rest}"));
            let select = |path: &String| path.parse::<Selector>().unwrap().select(&root);
            select(path).into_iter().for_each(|value| leaves(value, &mut selected));
            as_item.iter().flat_map(select).for_each(|value| leaves(value, &mut allowed));
        }
        let result = if as_text { text(&format!("{root:#}")) } else { json!({ "structuredContent": root }) };
        let masked = mask(&mut vault("one"), &masks(&paths.iter().map(String::as_str).collect::<Vec<_>>(), &[]), &result);
        let masked = Selector::root(masked).unwrap();
        leaves(&masked, &mut left);
        let gone: BTreeSet<_> = all.into_iter().filter(|leaf| !left.contains(leaf)).collect();
        prop_assert!(selected.iter().all(|leaf| gone.contains(leaf)), "{:?} {:?}", selected, gone);
        prop_assert!(gone.iter().all(|leaf| selected.contains(leaf) || allowed.contains(leaf)), "{:?} {:?}", selected, gone);
    }

    #[test]
    fn any_json_stays_json(values in vec(awkward(), 1..6), words in vec(awkward(), 1..6), number in "[1-9][0-9]{0,8}") {
        let mut vault = vault("one");
        teach(&mut vault, &[values, vec![number.clone(), "true".into(), "text".into()]].concat());
        let number: Value = serde_json::from_str(&format!("[{number}, -{number}.5e1, 1{number}1, true]")).unwrap();
        let data = json!({ words[0].clone(): words, "n": number });
        let mut result = text(&data.to_string());
        result["structuredContent"] = data;
        let masked = mask(&mut vault, &Masks::default(), &result);
        prop_assert_eq!(&masked["content"][0]["type"], "text");
        prop_assert!(masked["content"][0]["text"].is_string());
    }
}

#[test]
fn a_handle_is_good_only_in_its_run_and_for_its_kind() {
    let (mut one, mut other, values) = (vault("one"), vault("other"), ["pat@example.test".to_owned()]);
    let (handle, foreign) = (teach(&mut one, &values).remove(0), teach(&mut other, &values).remove(0));
    assert_eq!(one.unmask(&handle, Some(KIND)), Some("pat@example.test"));
    let renamed = handle.replace(KIND, "email");
    for (text, kind) in
        [(&foreign, KIND), (&handle, "email"), (&renamed, "email"), (&renamed, KIND), (&values[0], KIND)]
    {
        assert_eq!(one.unmask(text, Some(kind)), None, "{text} as {kind}");
    }
    // Found again as another kind, it keeps its one handle and is good for both.
    assert_eq!(mask(&mut one, &masks(&[], &["email"]), &text(&values[0])), text(&handle));
    assert_eq!(one.unmask(&handle, Some("email")), Some("pat@example.test"));
}

#[test]
fn a_known_value_is_found_in_each_form_and_nothing_else_is_touched() {
    let mut vault = vault("one");
    let long = "x".repeat(200) + "y";
    let values = ["pat@example.test", "Ann", "42", "123456789012", "nobody-here", &long, "Anna Lee"]
        .map(str::to_owned);
    let handles = teach(&mut vault, &values);
    for (given, expected) in [
        ("mail pat@example.test.", "mail <0>."),
        ("xpat@example.testx", "x<0>x"),
        ("/u?to=pat%40example.test&a=100%", "/u?to=<0>&a=100%"),
        ("/r?u=pat%2540example.test", "/r?u=<0>"),
        (r"KeyError('pat\u0040example.test')", "KeyError('<0>')"),
        ("?q=Anna+Lee&r=Anna%20Lee+1", "?q=<6>&r=<6>+1"),
        ("Ann, Annual, (Ann), JoAnn", "<1>, Annual, (<1>), JoAnn"),
        (
            r#"{"a":42,"b":4.42,"c":1123456789012,"d":"\nAnn"}"#,
            r#"{"a":"<2>","b":4.42,"c":"1<3>","d":"\n<1>"}"#,
        ),
        (r#"{"a":"\nobody-here","pat@example.test":1}"#, r#"{"a":"\nobody-here","<0>":1}"#),
        (r"C:\nobody-here", r"C:\<4>"),
        (&format!("xx{long}x"), "xx<5>x"),
    ] {
        let expected = handles
            .iter()
            .enumerate()
            .fold(expected.to_owned(), |text, (at, handle)| text.replace(&format!("<{at}>"), handle));
        assert_eq!(mask(&mut vault, &Masks::default(), &text(given)), text(&expected));
    }
}

#[test]
fn the_built_in_patterns_find_their_values_whole_and_no_others() {
    let token = |prefix: &str| format!("{prefix}{}", "a1B2".repeat(9));
    let key = format!("-----BEGIN {0}-----\nAAAA\nBB+/\n-----END {0}-----", "RSA PRIVATE KEY");
    let subscription = "/subscriptions/00000000-1111-2222-3333-444444444444";
    let found: [(&str, &[&str]); 5] = [
        (
            "email",
            &[
                "pat@example.test",
                "a.b+c@mail.example.co.uk",
                "josé@example.test",
                "pat.o'brien@example.test",
            ],
        ),
        (
            "ip",
            &["10.0.0.1", "255.255.255.255", "2001:db8::1", "fe80::", "2001:db8:0:0:0:0:2:1", "fd00:1::a:b"],
        ),
        ("account", &["123456789012", subscription]),
        (
            "resource",
            &[
                "i-0123456789abcdef0",
                "subnet-1a2b3c4d",
                "arn:aws:iam::123456789012:role/ops",
                "arn:aws:s3:::logs/*",
                "ip-10-0-0-1.eu-west-1.compute.internal",
                "ec2-54-1-2-3.compute-1.amazonaws.com",
                "projects/shop-1/zones/europe-west1-b/instances/web",
                &format!("{subscription}/resourceGroups/rg/providers/x/vm1"),
            ],
        ),
        (
            "secret",
            &[
                &token("ghp_"),
                &token("sk-proj-"),
                &token("xoxb-"),
                &token("sayso_"),
                &format!("AKIA{}", "A1".repeat(8)),
                "eyJhbGci.eyJzdWIi.c2ln",
                &key,
            ],
        ),
    ];
    let all = masks(&[], &found.map(|(kind, _)| kind));
    for (kind, value) in found.iter().flat_map(|(kind, values)| values.iter().map(move |value| (kind, value)))
    {
        for styles in [&[0][..], &[1, 0], &[3, 2, 0]] {
            let mut vault = vault("one");
            let masked =
                try_mask(&mut vault, &all, &wrapped(&format!("see\n{value}."), styles), None).unwrap();
            let prose = unwrapped(&masked, styles.len());
            let handle =
                prose.strip_prefix("see\n").and_then(|rest| rest.strip_suffix('.')).unwrap_or_default();
            assert_eq!(vault.unmask(handle, Some(kind)), Some(*value), "{prose} in {styles:?}");
        }
    }
    let plain = text(
        "At 12:34:56 std::vec v1.2.3 cost 1234567890123; 999.1.1.1 i-beam task-0123456789abcdefghijklmnop a@b @user \
         0.123456789012 550e8400-e29b-41d4-a716-446655440000",
    );
    assert_eq!(mask(&mut vault("one"), &all, &plain), plain);
}

#[test]
fn what_the_caller_sent_comes_back_as_sent_and_unmasks_no_declared_field() {
    let (mut vault, owners) = (vault("one"), masks(&["$.owner"], &["email"]));
    let handle = teach(&mut vault, &["pat@example.test".into()]).remove(0);
    for guess in ["pat@example.test", "sam@example.test"] {
        let mut call = |args: Value, data: Value| {
            let proposal = Proposal::new("s.t", args.as_object().unwrap().clone());
            let mut result = text(&data.to_string());
            result["structuredContent"] = data;
            let masked = try_mask(&mut vault, &owners, &result.to_string(), Some(&proposal)).unwrap();
            assert_eq!(masked["content"][0]["text"], masked["structuredContent"].to_string());
            masked["structuredContent"].clone()
        };
        let note = format!("is it {guess}?");
        let answer = call(
            json!({ "id": 1, "note": note }),
            json!({ "owner": "pat@example.test", "note": note, "word": guess }),
        );
        assert_eq!(answer, json!({ "owner": handle, "note": note, "word": guess }));
        assert_eq!(
            call(json!({ "id": 1, "x": guess }), json!({ "owner": "pat@example.test" })),
            json!({ "owner": handle })
        );
        for args in [json!({ "id": 1, "owner": guess }), json!({ "who": guess })] {
            assert_eq!(call(args, json!({ "owner": guess })), json!({ "owner": guess }));
        }
    }
}

#[test]
fn a_result_whose_declared_fields_cannot_be_found_is_withheld() {
    let blocks = json!({ "content": [{ "type": "text", "text": "{}" }, { "type": "text", "text": "i-1" }] });
    let image = json!({ "content": [{ "type": "image", "data": "AAAA", "mimeType": "image/png" }] });
    for path in ["$.id", "$[?@.a].id"] {
        for result in
            [text("id: i-1"), text(r#"{"id": "i-1""#), blocks.clone(), image.clone(), json!({ "id": "i-1" })]
        {
            let masked = try_mask(&mut vault("one"), &masks(&[path], &[]), &result.to_string(), None);
            assert_eq!(masked, Err(Withheld::NotJson), "{result}");
        }
        let empty = json!({ "content": [] });
        assert_eq!(mask(&mut vault("one"), &masks(&[path], &[]), &empty), empty);
    }
    let mut vault = vault("one");
    let whole = mask(&mut vault, &masks(&["$"], &[]), &text("any words"));
    assert_eq!(vault.unmask(whole["content"][0]["text"].as_str().unwrap(), None), Some("any words"));
    let blob = json!({ "contents": [{ "uri": "a:b", "blob": "c2F5IGFueSB3b3Jkcw==" }] });
    assert_eq!(try_mask(&mut vault, &Masks::default(), &blob.to_string(), None), Err(Withheld::InBinary));
}

#[test]
fn text_that_is_made_to_resemble_every_value_is_refused_rather_than_searched() {
    let mut vault = vault("one");
    teach(&mut vault, &(10..400).map(|len| format!("{0}b{0}", "a".repeat(len))).collect::<Vec<_>>());
    let result = text(&"a".repeat(100_000)).to_string();
    assert_eq!(try_mask(&mut vault, &Masks::default(), &result, None), Err(Withheld::TooCostly));
}

#[test]
fn text_that_makes_each_search_for_a_pattern_read_to_its_end_is_refused_in_a_result_and_in_a_call() {
    let (patterns, plain) = (masks(&[], &["email", "ip"]), text("at 10.0.0.1").to_string());
    for (unit, expected) in [("10.0.0.1 ", None), ("10.0.0.1-", Some(Withheld::TooCostly))] {
        let long = unit.repeat(20_000);
        assert_eq!(try_mask(&mut vault("one"), &patterns, &text(&long).to_string(), None).err(), expected);
        let proposal = Proposal::new("s.t", [("note".into(), long.into())].into_iter().collect());
        assert_eq!(try_mask(&mut vault("one"), &patterns, &plain, Some(&proposal)).err(), expected);
    }
}
