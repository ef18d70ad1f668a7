//! A GPU's memory as a framework needs it: open to the process's other GPUs, and safe to ask for during a capture.

use crate::ledger::Ledger;
use crate::lock;
use highwater_device::alloc::{DeviceError, Region, Stream, SubAllocator};
use highwater_device::cuda::{CudaError, DeviceMemory, Gpu};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

/// What the allocator still controls once its pool owns the memory.
#[derive(Default)]
pub(crate) struct MemoryControls {
    /// The present request is being captured into a graph, and waiting for a stream would end that capture.
    pub(crate) is_capturing: AtomicBool,
    sharing: Mutex<Sharing>,
}

/// Enabling peer access does not cover mapped pages, so each peer must be given each page.
#[derive(Default)]
struct Sharing {
    peers: Vec<Arc<Gpu>>,
    page_bytes: u64,
    mapped_pages: BTreeSet<u64>,
}

impl MemoryControls {
    /// Gives another GPU access to the pages that are mapped now, and to all later ones.
    pub(crate) fn add_peer(&self, peer: &Arc<Gpu>) -> Result<(), CudaError> {
        let mut sharing = lock(&self.sharing);
        for &address in &sharing.mapped_pages {
            peer.gain_access(Region { address, bytes: sharing.page_bytes })?;
        }
        sharing.peers.push(peer.clone());
        Ok(())
    }
}

impl Sharing {
    fn addresses_of(&self, pages: Region) -> impl Iterator<Item = u64> + use<> {
        (pages.address..pages.end()).step_by(self.page_bytes as usize)
    }

    fn on_map(&mut self, pages: Region) -> Result<(), CudaError> {
        for peer in &self.peers {
            peer.gain_access(pages)?;
        }
        self.mapped_pages.extend(self.addresses_of(pages));
        Ok(())
    }

    fn on_unmap(&mut self, pages: Region) {
        for address in self.addresses_of(pages) {
            self.mapped_pages.remove(&address);
        }
    }
}

pub(crate) struct FrameworkMemory {
    device: DeviceMemory,
    ledger: Arc<Ledger>,
    controls: Arc<MemoryControls>,
}

impl FrameworkMemory {
    pub(crate) fn new(gpu: &Arc<Gpu>, ledger: Arc<Ledger>, controls: Arc<MemoryControls>) -> Result<Self, CudaError> {
        let device = DeviceMemory::new(gpu)?;
        lock(&controls.sharing).page_bytes = device.page_bytes().unwrap_or(0);
        Ok(Self { device, ledger, controls })
    }

    /// Only a full device makes the pool wait, so during a capture the request runs out of memory instead.
    fn check_may_wait(&self) -> Result<(), DeviceError> {
        if self.controls.is_capturing.load(Ordering::Relaxed) { Err(DeviceError::Full) } else { Ok(()) }
    }
}

impl SubAllocator for FrameworkMemory {
    fn capacity(&self) -> u64 {
        self.device.capacity()
    }

    fn allocate(&mut self, alignment: u64, bytes: u64) -> Result<Region, DeviceError> {
        let region = self.device.allocate(alignment, bytes)?;
        self.ledger.on_reserve(region);
        Ok(region)
    }

    fn free(&mut self, region: Region) -> Result<(), DeviceError> {
        self.ledger.on_release(region);
        self.device.free(region)
    }

    fn page_bytes(&self) -> Option<u64> {
        self.device.page_bytes()
    }

    fn reserve(&mut self, bytes: u64) -> Result<Region, DeviceError> {
        self.device.reserve(bytes)
    }

    fn unreserve(&mut self, range: Region) -> Result<(), DeviceError> {
        self.device.unreserve(range)
    }

    fn map(&mut self, pages: Region) -> Result<(), DeviceError> {
        self.device.map(pages)?;
        if let Err(error) = lock(&self.controls.sharing).on_map(pages) {
            self.device.unmap(pages)?;
            return Err(error.into());
        }
        self.ledger.on_reserve(pages);
        Ok(())
    }

    fn unmap(&mut self, pages: Region) -> Result<(), DeviceError> {
        self.ledger.on_release(pages);
        lock(&self.controls.sharing).on_unmap(pages);
        self.device.unmap(pages)
    }

    fn check_stream(&self, stream: Stream) -> Result<(), DeviceError> {
        self.device.check_stream(stream)
    }

    fn order(&mut self, earlier: Stream, later: Stream) -> Result<(), DeviceError> {
        self.check_may_wait()?;
        self.device.order(earlier, later)
    }

    fn drain(&mut self, stream: Stream) -> Result<(), DeviceError> {
        self.check_may_wait()?;
        self.device.drain(stream)
    }
}
