//! Finding out whether the rules would need the archive to see an entity's erasable values.

use prost::Message;
use selvage_event::View;
use selvage_ledger::Hash;

use super::{ChainStore, view_store::Subject};
use crate::Error;

impl ChainStore {
    /// Returns whether the view of `entity` may refer to a value that is pruned, or soon will be.
    /// Performs blocking I/O.
    pub(crate) fn refers_to_pruned_value(&self, entity: &str) -> Result<bool, Error> {
        let store = self.view_store()?;
        if store.height() < self.values.announced_end() {
            return Ok(true);
        }
        let (_, encoded) = store.get(&Subject::Entity.key(entity))?.unwrap_or_default();
        let view = View::decode(encoded)
            .map_err(|_| Error::Inconsistent("an entity's view does not decode"))?;
        let mut is_pruned = false;
        view.revealed(&mut |digest: &Hash| {
            is_pruned = is_pruned || self.values.may_be_pruned(digest)?;
            Ok::<_, Error>(None)
        })?;
        Ok(is_pruned)
    }
}
