//! A set of stretches of time that tells quickly how much of it lies within any other stretch.

/// The stretches must be added in order of their start.
#[derive(Default)]
pub(super) struct Intervals {
    rows: Vec<Interval>,
}

struct Interval {
    start_ns: u64,
    end_ns: u64,
    /// The length of all earlier intervals.
    earlier_ns: u64,
}

impl Intervals {
    pub(super) fn add(&mut self, start_ns: u64, end_ns: u64) {
        match self.rows.last_mut() {
            Some(last) if start_ns <= last.end_ns => last.end_ns = last.end_ns.max(end_ns),
            last => {
                let earlier_ns = last.map_or(0, |last| last.earlier_ns + (last.end_ns - last.start_ns));
                self.rows.push(Interval { start_ns, end_ns, earlier_ns });
            }
        }
    }

    pub(super) fn overlap_ns(&self, start_ns: u64, end_ns: u64) -> u64 {
        self.covered_until(end_ns).saturating_sub(self.covered_until(start_ns))
    }

    fn covered_until(&self, time_ns: u64) -> u64 {
        let begun = self.rows.partition_point(|row| row.start_ns < time_ns);
        let Some(last) = self.rows[..begun].last() else { return 0 };
        last.earlier_ns + (last.end_ns.min(time_ns) - last.start_ns)
    }
}
