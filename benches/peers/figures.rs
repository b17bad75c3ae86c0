//! What was measured.

use std::collections::BTreeMap;

use crate::contender::Name;
use crate::workload::Case;

#[derive(Default)]
pub struct Figures {
    pub calls_per_second: Samples<(Name, Case)>,
    pub latency_ms: Samples<(Name, Case)>,
    pub start_ms: Samples<Name>,
    pub idle_mib: Samples<Name>,
    pub loaded_mib: Samples<Name>,
}

/// Repeated measurements of one quantity.
pub struct Samples<Key>(BTreeMap<Key, Vec<f64>>);

impl<Key> Default for Samples<Key> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<Key: Ord + Copy> Samples<Key> {
    pub fn add(&mut self, key: Key, sample: Option<f64>) {
        self.0.entry(key).or_default().extend(sample);
    }

    pub fn median(&self, key: Key) -> Option<f64> {
        median(self.0.get(&key)?.clone())
    }

    pub fn highest(&self, key: Key) -> Option<f64> {
        self.0.get(&key)?.iter().copied().reduce(f64::max)
    }
}

pub fn median(mut samples: Vec<f64>) -> Option<f64> {
    samples.sort_by(f64::total_cmp);
    let last = samples.len().checked_sub(1)?;
    Some(samples[last / 2].midpoint(samples[last.div_ceil(2)]))
}
