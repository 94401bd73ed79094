//! The choice of an instance.

use std::sync::Arc;

use futures::stream::BoxStream;
use parking_lot::Mutex;
use zk_client::Client;

use crate::{Cache, Instance, Node, Result};

/// The enabled instances of one service, kept up to date as a [`Cache`] is. Choosing one sends
/// nothing.
#[must_use = "dropping a provider stops following the service"]
#[derive(Debug)]
pub struct Provider {
    cache: Cache,
    zk: Client,
    choice: Mutex<Choice>,
}

#[derive(Debug, Default)]
struct Choice {
    /// The generation of the cache from which `instances` was parsed.
    generation: Option<u64>,
    instances: Vec<Arc<Instance>>,
    turn: u64,
}

impl Provider {
    pub(super) fn new(cache: Cache, zk: Client) -> Self {
        Self { cache, zk, choice: Mutex::default() }
    }

    /// All of them.
    pub fn instances(&self) -> Vec<Arc<Instance>> {
        self.with_choice(|choice| choice.instances.clone())
    }

    /// Each in turn.
    pub fn round_robin(&self) -> Option<Arc<Instance>> {
        self.with_choice(|choice| {
            let turn = choice.turn;
            choice.turn = turn.wrapping_add(1);
            choice.pick(turn)
        })
    }

    /// Any, each as likely as the others.
    pub fn random(&self) -> Option<Arc<Instance>> {
        self.with_choice(|choice| choice.pick(self.zk.random_u64()))
    }

    /// The instances now, and then each time they change. A slow reader skips states in between.
    pub fn changes(&self) -> BoxStream<'static, Result<Vec<Arc<Instance>>>> {
        self.cache.views(enabled)
    }

    fn with_choice<T>(&self, choose: impl FnOnce(&mut Choice) -> T) -> T {
        let mut choice = self.choice.lock();
        let generation = Some(self.cache.generation());
        if choice.generation != generation {
            (choice.generation, choice.instances) = (generation, enabled(self.cache.nodes()));
        }
        choose(&mut choice)
    }
}

impl Choice {
    fn pick(&self, number: u64) -> Option<Arc<Instance>> {
        let index = number.checked_rem(self.instances.len() as u64)?;
        self.instances.get(index as usize).cloned()
    }
}

fn enabled(nodes: Vec<Arc<Node>>) -> Vec<Arc<Instance>> {
    let instances = nodes.iter().filter_map(|node| Instance::decode(&node.data));
    instances.filter(|instance| instance.enabled).map(Arc::new).collect()
}
