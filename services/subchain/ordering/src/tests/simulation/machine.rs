//! A simulated machine, on which processes start and die.

use std::sync::Arc;

use selvage_archive::{Archive, Bucket};
use selvage_storage::Directory;
use selvage_testkit::MemoryDisk;

use super::{
    bucket::BucketLink,
    drive::Drive,
    life::{Life, Trap},
    network::Network,
};
use crate::{Chain, Error, setup::Setup, tests::rig::Node};

pub(super) struct Machine {
    pub(super) node: Node,
    pub(super) life: Arc<Life>,
    /// The running chain, or `None` if the process is stopped or could not start.
    pub(super) chain: Option<Chain>,
    sync_millis: u64,
}

impl Machine {
    pub(super) fn new(node: Node, sync_millis: u64) -> Self {
        node.found_if_first();
        Self { node, life: Arc::default(), chain: None, sync_millis }
    }

    /// Starts a process, which may have a fault waiting for it.
    pub(super) async fn boot(
        &mut self,
        network: &Arc<Network>,
        trap: Option<(u32, Trap)>,
    ) -> Result<(), Error> {
        self.life = Arc::default();
        self.life.set_trap(trap);
        let (node, life, sync_millis) = (&self.node, Arc::clone(&self.life), self.sync_millis);
        let (address, link) = (Arc::from(&*node.address), network.link(&node.address, &life));
        let archive = node.bucket.clone().map(|bucket| {
            let link = BucketLink { address: Arc::clone(&address), bucket, life: life.clone() };
            Archive::new(Bucket::new(Arc::new(link), &node.config.chain, "memory://bucket"))
        });
        let drive = Drive { address, disk: node.disk.clone(), life, sync_millis };
        let setup = Setup {
            directory: Directory::new(drive, "/chain"),
            archive,
            transport: link.clone(),
            cross_transport: link,
            next_id: rand::random_range(1..u64::MAX).into(),
            ..node.setup()
        };
        let chain = Chain::start(setup).await.inspect_err(|_| self.life.end())?;
        network.listen(&self.node.address, &self.life, chain.clone());
        self.chain = Some(chain);
        Ok(())
    }

    /// Ends the process. `aftermath` computes the disk that the next process finds.
    pub(super) fn stop(&mut self, aftermath: impl FnOnce(&MemoryDisk) -> MemoryDisk) {
        self.life.end();
        self.node.disk = aftermath(&self.node.disk);
        self.chain = None;
    }
}
