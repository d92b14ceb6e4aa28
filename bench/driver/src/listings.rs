//! Large results for the echo server to give, each of 1 MiB.

use serde_json::{Value, json};

const BYTES: usize = 1 << 20;
/// No two pages share a value.
const PAGE: u64 = 10_000;

fn instance(number: u64) -> Value {
    let scrambled = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    json!({
        "id": format!("i-0{scrambled:016x}"),
        "address": format!("10.{}.{}.{}", number >> 16 & 255, number >> 8 & 255, number & 255),
        "owner": format!("user{:x}@example.test", scrambled >> 28),
        "service": format!("checkout-{}", number % 97),
        "state": "running",
        "launched": "2027-01-02T09:30:00Z",
        "cpu": number % 100,
    })
}

/// `json` is a list of instances as `structuredContent`, with its copy as text. `log` is lines of plain
/// text, of which every fourth names an instance.
pub fn result(form: &str, page: u64) -> String {
    let each = 2 * instance(1000).to_string().len() + 28;
    let instances = (page * PAGE..).take(BYTES / each).map(instance);
    if form == "log" {
        let mut text = String::new();
        for it in instances.cycle() {
            let [id, address, owner] =
                ["id", "address", "owner"].map(|key| it[key].as_str().unwrap_or_default());
            text += &format!(
                "2027-01-02T09:30:00.123Z INFO sshd: accepted a key of {owner} on {id} from {address}\n"
            );
            text += &format!(
                "2027-01-02T09:30:00.456Z INFO http: \"GET /cart/{}/items?page=2\" 200 in 12 ms\n",
                it["cpu"]
            )
            .repeat(3);
            if text.len() > BYTES * 24 / 25 {
                break;
            }
        }
        return json!({ "content": [{ "type": "text", "text": text }] }).to_string();
    }
    let data = json!({ "instances": instances.collect::<Vec<_>>() });
    json!({ "content": [{ "type": "text", "text": data.to_string() }], "structuredContent": data })
        .to_string()
}
