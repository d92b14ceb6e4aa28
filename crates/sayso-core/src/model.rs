//! A request to a model, as a governed call. Policy and the evidence get its size, and never its text.

use rust_decimal::{Decimal, RoundingStrategy, prelude::ToPrimitive};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Call, Proposal,
    config::{CapField, MODEL_SERVER, ModelConfig},
    grant::{Amounts, Meter, number},
    json::Object,
    text::clip,
    tool::types::exact,
};

const DEFAULT_CAP: u32 = 4096;
/// The Responses API refuses a lower cap, and no answer fits one.
const LEAST_CAP: u64 = 16;
/// For what a provider's own template adds to the prompt.
const TEMPLATE_TOKENS: u64 = 32;
/// More than any request can use, and little enough that no sum is rounded.
const MAX_REPORTED: u64 = 1 << 40;

// Whatever is not listed is refused. Providers and proxies take fields that fetch URLs, run tools of their own,
// bring in stored conversations or change the endpoint, and any of those would be a way round sayso.
const COMMON_FIELDS: &str = "model stream stream_options tools tool_choice parallel_tool_calls temperature top_p \
    top_logprobs user safety_identifier prompt_cache_key";
const CHAT_FIELDS: &str = "messages response_format stop seed n presence_penalty frequency_penalty logit_bias \
    logprobs reasoning_effort verbosity functions function_call";
const RESPONSES_FIELDS: &str = "input instructions reasoning text include truncation";
/// They change nothing in the answer.
const DROPPED_FIELDS: &str = "metadata client_metadata store";
const CAP_FIELDS: [&str; 3] = ["max_completion_tokens", "max_tokens", "max_output_tokens"];
const TYPES: &str = "text refusal message input_text output_text summary_text reasoning_text reasoning function \
    function_call function_call_output custom custom_tool_call custom_tool_call_output namespace ephemeral";

crate::codes! {
    pub enum Api {
        Chat = "chat/completions",
        Responses = "responses",
    }
}

/// What a provider says that a call used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Used {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// None for a model with no price.
    pub money: Option<Decimal>,
}

impl Used {
    /// From a whole answer, or from one event of a stream.
    pub fn reported(answer: &Value, model: &ModelConfig) -> Option<Self> {
        let usage = [&answer["usage"], &answer["response"]["usage"]].into_iter().find(|it| it.is_object())?;
        let count = |names: [&str; 2]| {
            names.iter().find_map(|name| usage[name].as_u64()).map(|it| it.min(MAX_REPORTED))
        };
        let input_tokens = count(["prompt_tokens", "input_tokens"])?;
        // Some count their reasoning only in the total.
        let rest = count(["total_tokens"; 2]).unwrap_or(0).saturating_sub(input_tokens);
        let output_tokens = count(["completion_tokens", "output_tokens"])?.max(rest);
        let money = model.price.map(|price| price.of(input_tokens, output_tokens).normalize());
        // Every prompt has a token, so zeroes are only a placeholder.
        (input_tokens > 0).then_some(Self { input_tokens, output_tokens, money })
    }

    pub(crate) fn of(&self, meter: Meter) -> Decimal {
        match meter {
            Meter::Tokens => (self.input_tokens + self.output_tokens).into(),
            _ => self.money.unwrap_or_default(),
        }
    }
}

/// A request that is fit to forward.
pub struct Prompt {
    api: Api,
    body: Object,
    /// As the client asked, or the model's own.
    cap: u64,
    input_tokens: u64,
    digest: String,
}

/// The tool that stands for a model.
pub fn tool_name(model: &str) -> String {
    format!("{MODEL_SERVER}.{model}")
}

/// For a call that is known only from its record.
pub(crate) fn is_call(tool: &str, args: &Value) -> bool {
    tool.split('.').next() == Some(MODEL_SERVER) && args["request"].is_string() && args["tokens"].is_number()
}

impl Prompt {
    /// `digest` is a keyed one: it binds an approval to the text, and confirms no guess at it.
    pub fn new(
        api: Api,
        mut body: Object,
        model: &ModelConfig,
        digest: impl Fn(&[u8]) -> [u8; 32],
    ) -> Result<Self, String> {
        let is_among = |names: &str, name: &str| names.split(' ').any(|known| known == name);
        let is_passed = |name: &str| model.pass.iter().any(|passed| passed == name);
        body.retain(|name, value| !value.is_null() && (is_passed(name) || !is_among(DROPPED_FIELDS, name)));
        let mut cap = u64::from(model.max_output_tokens.map_or(DEFAULT_CAP, Into::into));
        for (name, asked) in CAP_FIELDS.iter().filter_map(|name| Some((name, body.shift_remove(*name)?))) {
            cap = cap.min(
                asked
                    .as_u64()
                    .filter(|&it| it > 0)
                    .ok_or(format!("`{name}` must be a whole number above 0"))?,
            );
        }
        let (own, content) =
            if api == Api::Chat { (CHAT_FIELDS, "messages") } else { (RESPONSES_FIELDS, "input") };
        let field = body
            .keys()
            .find(|name| !(is_among(COMMON_FIELDS, name) || is_among(own, name) || is_passed(name)));
        let mut parts = [content, "tools"].into_iter().filter_map(|name| body.get(name));
        let kind = parts.find_map(|part| stray_type(part, &|kind| is_among(TYPES, kind) || is_passed(kind)));
        if let Some((what, name)) =
            field.map(|name| ("field", name.as_str())).or(kind.map(|kind| ("type", kind)))
        {
            return Err(format!(
                "sayso does not forward the {what} `{}`, since it cannot bound its cost or its reach. Leave it out, or have the user add it to the model's `pass`",
                plain(name)
            ));
        }
        if !body.contains_key(content) {
            return Err(format!("`{content}` is required"));
        }
        if body.get("n").is_some_and(|n| n != 1) || body.get("stream").is_some_and(|it| !it.is_boolean()) {
            return Err("`n` can only be 1, and `stream` only true or false".into());
        }
        let text = serde_json::to_vec(&body).map_err(|error| error.to_string())?;
        let input_tokens = text.len().div_ceil(model.bytes_per_token.map_or(1, |it| it.get().into())) as u64
            + TEMPLATE_TOKENS;
        Ok(Self { api, body, cap, input_tokens, digest: hex::encode(&digest(&text)[..16]) })
    }

    pub fn api(&self) -> Api {
        self.api
    }

    pub fn streams(&self) -> bool {
        self.body.get("stream") == Some(&Value::Bool(true))
    }

    /// Whether the client asked for the last chunk of a chat stream, which has the usage and no choices.
    pub fn wants_usage(&self) -> bool {
        self.body.get("stream_options").is_some_and(|options| options["include_usage"] == true)
    }

    /// Its cap on output tokens, lowered to what is `left` of its grant. None if that leaves no room for an answer.
    pub fn cap(&self, model: &ModelConfig, left: &Amounts) -> Option<u64> {
        let by_tokens = left.get(&Meter::Tokens).map(|left| left - Decimal::from(self.input_tokens));
        let by_money = left.get(&Meter::Money).zip(model.price).and_then(|(left, price)| {
            let left = left.round_dp_with_strategy(4, RoundingStrategy::ToZero);
            (left - price.of(self.input_tokens, 0)).checked_div(price.of(0, 1))
        });
        let fits = by_tokens
            .into_iter()
            .chain(by_money)
            .map(|most| most.max(Decimal::ZERO).to_u64().unwrap_or(u64::MAX));
        Some(fits.fold(self.cap, u64::min)).filter(|&cap| cap >= LEAST_CAP.min(self.cap))
    }

    /// With no cap it asks for the least that would do, so that the denial can say what that is.
    pub fn proposal(&self, name: &str, model: &ModelConfig, cap: Option<u64>) -> Proposal {
        let cap = cap.unwrap_or(LEAST_CAP.min(self.cap));
        // Rounded up to the places of Cedar's decimals, so that a rule can read it.
        let cost = model.price.map(|price| {
            price.of(self.input_tokens, cap).round_dp_with_strategy(4, RoundingStrategy::AwayFromZero)
        });
        let args = [
            ("input_tokens", self.input_tokens.into()),
            ("output_tokens", cap.into()),
            ("tokens", (self.input_tokens + cap).into()),
            ("request", self.digest.as_str().into()),
        ];
        let args = args.into_iter().chain(cost.map(|cost| ("cost", number(cost))));
        Proposal::new(&tool_name(name), args.map(|(name, value)| (name.to_owned(), value)).collect())
    }

    /// The body for the provider, with the cap of the call that was allowed. `name` is the provider's for the model.
    pub fn into_body(self, call: &Call, name: &str) -> Value {
        let (streams, mut body) = (self.streams(), Value::Object(self.body));
        let field =
            call.tool().model().and_then(|model| model.cap_field).unwrap_or(CapField::MaxCompletionTokens);
        body["model"] = name.into();
        body[if self.api == Api::Chat { field.as_str() } else { "max_output_tokens" }] =
            call.args()["output_tokens"].clone();
        match self.api {
            Api::Chat if streams => body["stream_options"] = json!({ "include_usage": true }),
            Api::Responses if body["store"].is_null() => body["store"] = false.into(),
            _ => {}
        }
        body
    }
}

/// A refusal is recorded, so it names only what looks like a name.
fn plain(name: &str) -> std::borrow::Cow<'_, str> {
    if name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_') {
        clip(name, 40)
    } else {
        "…".into()
    }
}

/// The first `type` of a message, a part or a tool that is not known. A tool's own schema is passed over.
fn stray_type<'a>(value: &'a Value, is_known: &dyn Fn(&str) -> bool) -> Option<&'a str> {
    match value {
        Value::Array(items) => items.iter().find_map(|item| stray_type(item, is_known)),
        Value::Object(members) => {
            // An item with nothing but an id brings in a stored one.
            let implied =
                ["image_url", "file_id", "file_url"].into_iter().find(|name| members.contains_key(*name));
            let implied =
                implied.or((members.len() == 1 && members.contains_key("id")).then_some("item_reference"));
            let kind = members.get("type").map(|kind| kind.as_str().unwrap_or_default());
            let inner = members
                .iter()
                .filter(|(name, _)| !["parameters", "format", "output_schema"].contains(&name.as_str()));
            (kind.into_iter().chain(implied).find(|kind| !is_known(kind)))
                .or_else(|| inner.into_iter().find_map(|(_, inner)| stray_type(inner, is_known)))
        }
        _ => None,
    }
}

/// The arguments that policy sees. Each amount is the most that the call could use.
pub(crate) fn definition(name: &str, model: &ModelConfig) -> Value {
    let counts = ["input_tokens", "output_tokens", "tokens"].map(|name| (name, "integer"));
    let fields =
        counts.into_iter().chain([("request", "string")]).chain(model.price.map(|_| ("cost", "number")));
    let properties: Object = fields.map(|(name, kind)| (name.to_owned(), json!({ "type": kind }))).collect();
    let schema =
        json!({ "type": "object", "required": Vec::from_iter(properties.keys()), "properties": properties });
    json!({ "name": name, "description": "A call to the model.", "inputSchema": schema })
}

/// What settles a charge that is made from this argument.
pub(crate) fn meter_of(path: &[String]) -> Option<Meter> {
    [("tokens", Meter::Tokens), ("cost", Meter::Money)]
        .into_iter()
        .find(|(name, _)| path == [*name])
        .map(|it| it.1)
}

pub(crate) fn demand(args: &Value) -> Amounts {
    let amounts = [(Meter::Tokens, &args["tokens"]), (Meter::Money, &args["cost"])].into_iter();
    let amounts = amounts.filter_map(|(meter, amount)| Some((meter, exact(amount.as_number()?.as_str())?)));
    amounts.chain([(Meter::ToolCalls, Decimal::ZERO)]).collect()
}
