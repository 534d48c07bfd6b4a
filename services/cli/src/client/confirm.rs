//! The arguments of the `selvage chain` commands that only make a request and print the server's
//! reply.

use clap::Args;
use selvage_client::rest::Done;

use crate::{
    client::{exit::Exit, print::OutputArgs},
    server::ChainArgs,
};

#[derive(Args)]
pub(super) struct CommonArgs {
    #[command(flatten)]
    pub(super) style: OutputArgs,
    #[command(flatten)]
    pub(super) target: ChainArgs,
}

impl CommonArgs {
    pub(super) fn confirm(&self, done: &Done) -> anyhow::Result<Exit> {
        self.style.show(done, [[done.message.clone()]]).map(|()| Exit::Success)
    }
}
