//! All that the tracker knows, behind one lock. Nothing that holds the lock calls into PyTorch or runs Python code.

use crate::device::{BlockUse, DeviceBlocks, TrackedBlock};
use crate::settings::{SETTINGS, Settings};
use crate::stacks::{Place, Stacks};
use crate::tables::{FastMap, FastSet, Interner};
use crate::window::WindowModules;
use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

static TRACKER: LazyLock<Mutex<Tracker>> = LazyLock::new(Mutex::default);
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

/// Nodes of the autograd graph are freed without notice, so after this many the older half is forgotten.
const NODES_PER_GENERATION: usize = 200_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum DeviceName {
    Cpu,
    Cuda(i8),
}

#[derive(Default)]
pub(crate) struct Tracker {
    pub(crate) devices: BTreeMap<DeviceName, DeviceBlocks>,
    pub(crate) stacks: Stacks,
    /// Each row is PyTorch's number for an element type, followed by a shape.
    pub(crate) tensors: Interner<Vec<i64>>,
    /// The addresses of the parameters' storages.
    pub(crate) weights: FastSet<usize>,
    pub(crate) window_modules: Option<WindowModules>,
    /// The addresses of the profiled ranges that began in this window, and have not ended.
    pub(crate) open_ranges: FastSet<usize>,
    /// The same for the ranges that began in an earlier window.
    pub(crate) outlasting_ranges: FastSet<usize>,
    /// Where the forward pass made each node of the autograd graph.
    nodes: FastMap<usize, Place>,
    older_nodes: FastMap<usize, Place>,
    /// What each stack held when [`Self::growing_blocks`] was last called.
    bytes_by_origin: Option<FastMap<BlockOrigin, u64>>,
    latest_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct BlockOrigin {
    pub(crate) device: DeviceName,
    pub(crate) stack: u32,
}

/// A block from a stack that holds more than it did.
pub(crate) struct GrowingBlock {
    pub(crate) origin: BlockOrigin,
    pub(crate) block: TrackedBlock,
    growth_bytes: u64,
}

unsafe extern "C" {
    fn pthread_atfork(prepare: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) -> c_int;
}

thread_local! {
    static LOCK_DURING_FORK: RefCell<Option<MutexGuard<'static, Tracker>>> = const { RefCell::new(None) };
}

pub(crate) fn start(settings: Settings) {
    // A child has only the thread that forked, so a lock that any other thread held would never be released there.
    extern "C" fn take_lock() {
        LOCK_DURING_FORK.set(Some(lock()));
    }
    extern "C" fn release_lock() {
        LOCK_DURING_FORK.set(None);
    }

    SETTINGS.get_or_init(|| {
        // SAFETY: The library is never unloaded.
        unsafe { pthread_atfork(take_lock, release_lock, release_lock) };
        settings
    });
    IS_RUNNING.store(true, Ordering::SeqCst);
}

pub(crate) fn stop() {
    IS_RUNNING.store(false, Ordering::SeqCst);
}

/// The settings, while the tracker runs.
pub(crate) fn running() -> Option<&'static Settings> {
    if IS_RUNNING.load(Ordering::Relaxed) { SETTINGS.get() } else { None }
}

pub(crate) fn lock() -> MutexGuard<'static, Tracker> {
    TRACKER.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tracker {
    /// Unix time. Each call gives a later time than any before, with room between, so times tell the order of events.
    pub(crate) fn now_ns(&mut self) -> u64 {
        let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.latest_ns = (since_epoch.as_nanos() as u64).max(self.latest_ns + 2);
        self.latest_ns
    }

    /// Only the ranges are kept, since they may still be open in the program.
    pub(crate) fn forget(&mut self) {
        *self = Self { outlasting_ranges: std::mem::take(&mut self.outlasting_ranges), ..Self::default() };
    }

    pub(crate) fn device(&mut self, name: DeviceName, settings: &Settings) -> &mut DeviceBlocks {
        let max_freed = if name == DeviceName::Cpu { settings.kept_cpu_blocks } else { settings.kept_gpu_blocks };
        self.devices.entry(name).or_insert_with(|| DeviceBlocks::new(max_freed))
    }

    /// All devices share one address space, so an address is enough to find a block.
    pub(crate) fn mark(&mut self, address: usize, usage: BlockUse) {
        for device in self.devices.values_mut() {
            if let Some(block) = device.live.get_mut(&address) {
                block.usage = block.usage.max(usage);
            }
        }
    }

    pub(crate) fn add_node(&mut self, node: usize, place: Place) {
        if self.nodes.len() == NODES_PER_GENERATION {
            self.older_nodes = std::mem::take(&mut self.nodes);
        }
        self.nodes.insert(node, place);
    }

    /// The node is forgotten, since one that no forward op made may later take its address.
    pub(crate) fn take_place_of_node(&mut self, node: usize) -> Option<Place> {
        self.nodes.remove(&node).or_else(|| self.older_nodes.remove(&node))
    }

    /// One block for each stack that holds more than at the last call, with the largest growth first.
    pub(crate) fn growing_blocks(&mut self) -> Vec<GrowingBlock> {
        let mut blocks_by_origin: FastMap<BlockOrigin, Vec<TrackedBlock>> = FastMap::default();
        for (name, device) in &self.devices {
            for block in device.live.values() {
                let origin = BlockOrigin { device: *name, stack: block.place.stack };
                blocks_by_origin.entry(origin).or_default().push(*block);
            }
        }

        let earlier = self.bytes_by_origin.take();
        let mut totals = FastMap::default();
        let mut growing = Vec::new();
        for (origin, mut blocks) in blocks_by_origin {
            let bytes: u64 = blocks.iter().map(|block| block.bytes).sum();
            totals.insert(origin, bytes);
            if let Some(earlier_bytes) = earlier.as_ref().and_then(|earlier| earlier.get(&origin))
                && bytes > *earlier_bytes
            {
                // The newest block is also in the loop's own variables, and the oldest may be from the warm-up.
                blocks.sort_unstable_by_key(|block| block.born_ns);
                let block = blocks[(blocks.len() - 1) / 2];
                growing.push(GrowingBlock { origin, block, growth_bytes: bytes - earlier_bytes });
            }
        }
        self.bytes_by_origin = Some(totals);
        growing.sort_unstable_by_key(|growing| Reverse(growing.growth_bytes));
        growing
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}
