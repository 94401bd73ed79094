//! Where nodes live: chunks that are copied on write, so that a clone is a cheap snapshot.

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::{array, iter, slice};

use super::node::{Node, NodeId};

/// Larger chunks make a clone cheaper, and the first write to each after a clone dearer.
const CHUNK_LEN: usize = 64;

impl NodeId {
    fn chunk(self) -> usize {
        self.0 as usize / CHUNK_LEN
    }

    fn offset(self) -> usize {
        self.0 as usize % CHUNK_LEN
    }
}

#[derive(Clone, Default)]
pub(super) struct Slab {
    chunks: Vec<Arc<[Option<Node>; CHUNK_LEN]>>,
}

impl Slab {
    /// The slot `id`, which is at most one past all that were used before.
    pub fn slot(&mut self, id: NodeId) -> &mut Option<Node> {
        if id.chunk() == self.chunks.len() {
            self.chunks.push(Arc::new(array::from_fn(|_| None)));
        }
        &mut Arc::make_mut(&mut self.chunks[id.chunk()])[id.offset()]
    }

    /// `top` and all below it, parents first.
    pub fn walk<'a>(&'a self, top: &'a Node) -> impl Iterator<Item = &'a Node> {
        let mut levels: Vec<slice::Iter<'a, NodeId>> = vec![top.children().iter()];
        iter::once(top).chain(iter::from_fn(move || {
            loop {
                if let Some(&id) = levels.last_mut()?.next() {
                    let node = &self[id];
                    levels.push(node.children().iter());
                    return Some(node);
                }
                levels.pop();
            }
        }))
    }

    pub fn walk_all(&self) -> impl Iterator<Item = &Node> {
        self.walk(&self[NodeId::ROOT])
    }
}

impl Index<NodeId> for Slab {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        self.chunks[id.chunk()][id.offset()].as_ref().expect("an id never outlives its node")
    }
}

impl IndexMut<NodeId> for Slab {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        self.slot(id).as_mut().expect("an id never outlives its node")
    }
}
