//! A page's address.

use std::str::FromStr;

use indexmap::IndexMap;
use url::form_urlencoded::{Serializer, parse};

use crate::Visit;

pub struct Query {
    path: String,
    pairs: IndexMap<String, String>,
}

impl Query {
    pub fn of(visit: &Visit) -> Self {
        let pairs = parse(visit.query.as_bytes()).into_owned().filter(|(_, value)| !value.is_empty());
        Self { path: visit.path.clone(), pairs: pairs.collect() }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.pairs.get(name).map(String::as_str)
    }

    /// The error names the parameter.
    pub fn parsed<T: FromStr>(&self, name: &str) -> Result<Option<T>, String> {
        let unfit = |_| format!("The address has a value for `{name}` that it cannot take.");
        self.get(name).map(|text| text.parse().map_err(unfit)).transpose()
    }

    /// This page with these changes. An empty value removes its parameter.
    pub fn with(&self, changes: &[(&str, &str)]) -> String {
        let kept = self.pairs.iter().map(|(name, value)| (&**name, &**value));
        let kept = kept.filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        link(&self.path, &Vec::from_iter(kept.chain(changes.iter().copied())))
    }
}

pub fn link(path: &str, pairs: &[(&str, &str)]) -> String {
    let query =
        Serializer::new(String::new()).extend_pairs(pairs.iter().filter(|(_, it)| !it.is_empty())).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

pub fn run_link(caller: &str, run: &str) -> String {
    link("/run", &[("caller", caller), ("name", run)])
}
