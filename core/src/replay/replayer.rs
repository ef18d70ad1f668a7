//! Applies the steps of a trace to a pool on a simulated device, one at a time.

use super::{Setup, Step, Trace};
use crate::alloc::{AllocError, Block, Policy, Pool, Request, ResumedPool, SimulatedDevice, Stream};

pub(super) struct Replayer {
    pub(super) pool: Pool<SimulatedDevice>,
    /// The live block in each of the trace's slots.
    blocks: Vec<Option<Block>>,
    empties_cache: bool,
    /// BFC places blocks without regard to streams, but would make each stream wait for all the others.
    ignores_streams: bool,
    /// The first step to apply. The steps before it allocate blocks that the pool already started with.
    pub(super) first_step: usize,
    pub(super) is_from_recorded_segments: bool,
}

impl Replayer {
    /// Starts from the recorded segments if that is possible, and otherwise from an empty pool.
    pub(super) fn start(trace: &Trace, setup: &Setup) -> Self {
        Self::from_recorded_segments(trace, setup).unwrap_or_else(|| Self::from_empty_pool(trace, setup))
    }

    pub(super) fn from_empty_pool(trace: &Trace, setup: &Setup) -> Self {
        Self::new(trace, setup, setup.pool(), Vec::new())
    }

    /// Returns `None` if the recorded segments do not fit, or are not of the kind that this allocator has.
    fn from_recorded_segments(trace: &Trace, setup: &Setup) -> Option<Self> {
        let Policy::Pytorch(settings) = &setup.policy else { return None };
        let recorded = trace.recorded.as_ref()?;
        if recorded.settings.expandable != settings.expandable {
            return None;
        }
        let device = SimulatedDevice::new(setup.capacity_bytes);
        let ResumedPool { mut pool, blocks } = Pool::resume(settings, device, &recorded.initial_layout)?;
        pool.set_limit(setup.limit_bytes());
        if pool.reserved_bytes() > pool.stats().limit_bytes? {
            return None;
        }
        Some(Self::new(trace, setup, pool, blocks))
    }

    fn new(trace: &Trace, setup: &Setup, pool: Pool<SimulatedDevice>, initial_blocks: Vec<Block>) -> Self {
        let first_step = initial_blocks.len();
        let mut blocks: Vec<Option<Block>> = initial_blocks.into_iter().map(Some).collect();
        blocks.resize_with(trace.slots(), || None);
        let ignores_streams = matches!(setup.policy, Policy::Bfc { .. });
        Self {
            is_from_recorded_segments: pool.reserved_bytes() > 0,
            pool: pool.for_replay(),
            blocks,
            empties_cache: setup.empties_cache(),
            ignores_streams,
            first_step,
        }
    }

    /// Gives the device the capacity of this setup.
    pub(super) fn resize_device(&mut self, setup: &Setup) {
        self.pool.device_mut().capacity = setup.capacity_bytes;
        self.pool.set_limit(setup.limit_bytes());
    }

    /// Applies one step. If the step is a request, this returns the address of the new block.
    pub(super) fn apply(&mut self, step: Step) -> Result<Option<u64>, AllocError> {
        match step {
            Step::Allocate { slot, bytes, stream } => {
                let stream = if self.ignores_streams { Stream::default() } else { Stream(stream.into()) };
                let request = Request::new(bytes).on(stream);
                let block = self.pool.allocate(&request, None)?;
                let address = block.address();
                self.blocks[slot as usize] = Some(block);
                return Ok(Some(address));
            }
            Step::Free { slot } => {
                if let Some(block) = self.blocks[slot as usize].take() {
                    self.pool.free(block);
                }
            }
            Step::EmptyCache => self.empty_cache(),
        }
        Ok(None)
    }

    pub(super) fn empty_cache(&mut self) {
        if self.empties_cache {
            self.pool.trim().expect("a simulated device takes memory back");
        }
    }
}
