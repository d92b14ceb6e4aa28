//! The export file: a header, one record a line, and a final checkpoint.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use crate::{Broken, Hash, Payload, Record, SignedCheckpoint, Verified, Verifier, hash::decode_exact};

const FORMAT: u64 = 1;

pub fn header_line(origin: &str) -> String {
    json!({ "sayso_export": FORMAT, "origin": origin }).to_string()
}

/// The leaf and the payload stand in the line byte for byte, as they were hashed.
pub fn record_line(record: &Record<&str>) -> String {
    let Record { leaf, payload, peak } = record;
    match payload {
        None => format!(r#"{{"leaf":{leaf},"peak":"{peak}"}}"#),
        Some(Payload { salt, json }) => {
            let salt = BASE64_STANDARD.encode(salt);
            format!(r#"{{"leaf":{leaf},"payload":{json},"salt":"{salt}","peak":"{peak}"}}"#)
        }
    }
}

pub fn checkpoint_line(checkpoint: &SignedCheckpoint) -> String {
    json!({ "checkpoint": checkpoint }).to_string()
}

/// The checkpoint in an export's last line.
pub fn parse_checkpoint_line(line: &str) -> Option<SignedCheckpoint> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Line {
        checkpoint: SignedCheckpoint,
    }
    serde_json::from_str::<Line>(line).ok().map(|line| line.checkpoint)
}

/// Takes an export's lines in order. No field goes unchecked, so none can be added or changed.
pub struct ExportVerifier {
    verifier: Verifier,
    header_seen: bool,
    checkpoint: Option<SignedCheckpoint>,
}

impl ExportVerifier {
    pub fn new(verifier: Verifier) -> Self {
        Self { verifier, header_seen: false, checkpoint: None }
    }

    /// A line as it was read from a file.
    pub fn push_bytes(&mut self, line: &[u8]) -> Result<(), Broken> {
        let unreadable =
            |_| Broken::Unreadable { seq: self.verifier.records(), cause: "it is not UTF-8 text".into() };
        let line = str::from_utf8(line).map_err(unreadable)?;
        self.push(if self.header_seen { line } else { line.trim_start_matches('\u{feff}') })
    }

    pub fn push(&mut self, line: &str) -> Result<(), Broken> {
        if line.trim().is_empty() {
            return Ok(());
        }
        if !std::mem::replace(&mut self.header_seen, true) {
            return check_header(line, self.verifier.origin());
        }
        if self.checkpoint.is_some() {
            return Err(Broken::Trailing);
        }
        match parse_record_line(line) {
            Ok(record) => self.verifier.push(&record),
            Err(cause) => {
                let seq = self.verifier.records();
                self.checkpoint = Some(parse_checkpoint_line(line).ok_or_else(|| match cause {
                    // A line that merely stops is a torn write, not an edit.
                    _ if serde_json::from_str::<&RawValue>(line).is_err_and(|error| error.is_eof()) => {
                        Broken::Unfinished { records: seq }
                    }
                    cause => Broken::Unreadable { seq, cause: cause.to_string() },
                })?);
                Ok(())
            }
        }
    }

    pub fn finish(self) -> Result<Verified, Broken> {
        let records = self.verifier.records();
        self.verifier.finish(&self.checkpoint.ok_or(Broken::Unfinished { records })?)
    }
}

fn check_header(line: &str, origin: &str) -> Result<(), Broken> {
    let header: serde_json::Value = serde_json::from_str(line).map_err(|_| Broken::Header)?;
    match (header["sayso_export"].as_u64(), header["origin"].as_str()) {
        (Some(format), _) if format > FORMAT => Err(Broken::Format(format)),
        (_, Some(found)) if found != origin => {
            Err(crate::CheckpointError::OtherLog { found: found.to_owned(), expected: origin.to_owned() }
                .into())
        }
        (Some(FORMAT), Some(_)) if header.as_object().is_some_and(|fields| fields.len() == 2) => Ok(()),
        _ => Err(Broken::Header),
    }
}

/// Checks nothing.
pub fn parse_record_line(line: &str) -> serde_json::Result<Record<&str>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Line<'a> {
        #[serde(borrow)]
        leaf: &'a RawValue,
        #[serde(borrow)]
        payload: Option<&'a RawValue>,
        salt: Option<&'a str>,
        peak: Hash,
    }
    let Line { leaf, payload, salt, peak } = serde_json::from_str(line)?;
    let payload = match (payload, salt.map(decode_exact)) {
        (Some(json), Some(Some(salt))) => Some(Payload { salt, json: json.get() }),
        (None, None) => None,
        _ => {
            return Err(serde::de::Error::custom("a payload needs a salt of 16 bytes, and a salt a payload"));
        }
    };
    Ok(Record { leaf: leaf.get(), payload, peak })
}
