//! Interleaved timing, and tables.

use std::time::Instant;

use crate::Result;

pub type Subject<'a> = Box<dyn FnMut() -> Result + 'a>;

pub struct Samples(Vec<f64>);

impl Samples {
    pub fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    pub fn p99(&self) -> f64 {
        self.0[self.0.len() * 99 / 100]
    }
}

/// Microseconds a call. The subjects take turns, so that a noisy moment falls on all of them. The
/// first fifth of the rounds is warm-up: a write-ahead log is slower until it stops growing.
pub fn interleave<const N: usize>(
    rounds: usize,
    calls: usize,
    mut subjects: [Subject<'_>; N],
) -> Result<[Samples; N]> {
    let mut samples = [const { Vec::new() }; N];
    for round in 0..rounds {
        for (subject, samples) in subjects.iter_mut().zip(&mut samples) {
            for _ in 0..calls {
                let start = Instant::now();
                subject()?;
                samples.extend((round >= rounds / 5).then(|| start.elapsed().as_secs_f64() * 1e6));
            }
        }
    }
    Ok(samples.map(Samples::of))
}

pub fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// 12,345
pub fn whole(number: f64) -> String {
    let digits = format!("{number:.0}");
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}
