//! What each transaction does to the tree.
//!
//! One code path serves commits and recovery. A commit always fits the tree. Recovery may start
//! from one of Apache's snapshots, which can already hold some later changes, so every step also
//! says what it does to a tree that is ahead of it.

use zk_proto::response::{Created, Data, OpResults};
use zk_proto::txn::{self, NewNode, Txn, TxnBody, TxnHeader};
use zk_proto::{Acl, ErrorCode, EventKind, OpResult, Response, Stat};

use super::node::NodeId;
use super::{Lifetime, Meta, Node, Tree};

impl Tree {
    /// Applies a committed transaction, and returns the reply that its author gets.
    ///
    /// `on_change` gets each event with the path and the ACL of its node, in Apache's order.
    pub fn apply(
        &mut self,
        txn: Txn,
        on_change: impl FnMut(EventKind, &str, &[Acl]),
    ) -> Result<Response, ErrorCode> {
        self.last_zxid = txn.header.zxid;
        Applier { tree: self, header: txn.header, on_change }.apply(txn.body)
    }

    /// Applies a transaction from the log, which the tree may hold already.
    pub fn replay(&mut self, txn: Txn) {
        let _reply = self.apply(txn, |_, _, _| {});
    }
}

struct Applier<'a, F> {
    tree: &'a mut Tree,
    header: TxnHeader,
    on_change: F,
}

impl<F: FnMut(EventKind, &str, &[Acl])> Applier<'_, F> {
    fn apply(&mut self, body: TxnBody) -> OpResult {
        match body {
            TxnBody::CreateSession(timeout_ms) => {
                self.tree.sessions.insert(self.header.session, timeout_ms);
                Ok(Response::Ping)
            }
            TxnBody::CloseSession(close) => {
                self.close_session(close.ephemerals.unwrap_or_default());
                Ok(Response::CloseSession)
            }
            TxnBody::Error(code) => Err(code),
            TxnBody::Create(create) => {
                self.create_plain(create).map(|new| Response::Create(new.path))
            }
            TxnBody::Create2(create) => self.create_plain(create).map(Response::Create2),
            TxnBody::CreateContainer(create) => self
                .create(create.node, Lifetime::Container, create.parent_cversion)
                .map(Response::CreateContainer),
            TxnBody::CreateTtl(create) => self
                .create(create.node, Lifetime::Ttl { ms: create.ttl_ms }, create.parent_cversion)
                .map(Response::CreateTtl),
            TxnBody::Delete(path) | TxnBody::DeleteContainer(path) => {
                self.delete(&path).map(|()| Response::Delete)
            }
            TxnBody::SetData(set) => self.set_data(set).map(Response::SetData),
            TxnBody::Reconfig(set) => {
                let data = set.data.clone();
                self.set_data(set).map(|stat| Response::Reconfig(Data { data, stat }))
            }
            TxnBody::SetAcl(set) => self.set_acl(set).map(Response::SetAcl),
            TxnBody::Check(_) => Ok(Response::Check),
            TxnBody::Multi(multi) => Ok(Response::Multi(OpResults(self.multi(multi.0)))),
        }
    }

    fn multi(&mut self, parts: Vec<TxnBody>) -> Vec<OpResult> {
        let failed = parts.iter().any(|part| matches!(part, TxnBody::Error(_)));
        let results = parts.into_iter().map(|part| match part {
            TxnBody::Error(code) => Err(code),
            _ if failed => Err(ErrorCode::Ok),
            part => self.apply(part).map(|response| match response {
                Response::CreateContainer(new) | Response::CreateTtl(new) => Response::Create2(new),
                other => other,
            }),
        });
        results.collect()
    }

    fn create_plain(&mut self, create: txn::Create) -> Result<Created, ErrorCode> {
        let lifetime = if create.ephemeral {
            Lifetime::Ephemeral(self.header.session)
        } else {
            Lifetime::Persistent
        };
        self.create(create.node, lifetime, create.parent_cversion)
    }

    fn create(
        &mut self,
        NewNode { path, data, acl }: NewNode,
        lifetime: Lifetime,
        parent_creates: i32,
    ) -> Result<Created, ErrorCode> {
        let TxnHeader { zxid, time_ms, .. } = self.header;
        let parent = self.tree.nodes.find_parent(&path).ok_or(ErrorCode::NoNode)?;

        let meta = &mut self.tree.nodes[parent].meta;
        let creates =
            if parent_creates == -1 { meta.creates.wrapping_add(1) } else { parent_creates };
        // The counter wraps, and never goes back.
        if creates.wrapping_sub(meta.creates) > 0 {
            (meta.creates, meta.pzxid) = (creates, zxid);
        }

        let acl = self.tree.acls.intern(acl);
        let node = Node::new(&path, data, acl.clone(), Meta::new(zxid, time_ms, lifetime));
        let stat = node.stat();
        match self.tree.nodes.insert(parent, node) {
            Ok(id) => {
                self.tree.account_for_create(&path, stat.data_length.into());
                self.report(EventKind::Created, id);
                self.report(EventKind::ChildrenChanged, parent);
                Ok(Created { path, stat })
            }
            Err(existing) => {
                // A snapshot's ACL table is older than its nodes, and may lack this node's entry.
                self.tree.nodes[existing].acl = acl;
                Err(ErrorCode::NodeExists)
            }
        }
    }

    fn delete(&mut self, path: &str) -> Result<(), ErrorCode> {
        let parent = self.tree.nodes.find_parent(path).ok_or(ErrorCode::NoNode)?;
        let meta = &mut self.tree.nodes[parent].meta;
        meta.pzxid = meta.pzxid.max(self.header.zxid);

        // The node had no children when it was deleted. Any that it has belong to a later node
        // of the same name, and the log creates them again.
        let top = self.tree.nodes.find(path).ok_or(ErrorCode::NoNode)?;
        let mut id = top;
        loop {
            while let Some(&child) = self.tree.nodes[id].children().last() {
                id = child;
            }
            let node = self.tree.nodes.remove(id);
            self.tree.account_for_delete(&node);
            (self.on_change)(EventKind::Deleted, node.path(), &node.acl);
            self.report(EventKind::ChildrenChanged, node.parent);
            if id == top {
                return Ok(());
            }
            id = node.parent;
        }
    }

    fn set_data(&mut self, set: txn::SetData) -> Result<Stat, ErrorCode> {
        let id = self.tree.nodes.find(&set.path).ok_or(ErrorCode::NoNode)?;
        let old_len = self.tree.nodes[id].bytes().len() as i64;
        let node = self.tree.nodes.set_data(id, set.data);
        node.meta.version = set.version;
        (node.meta.mzxid, node.meta.mtime) = (self.header.zxid, self.header.time_ms);
        let stat = node.stat();
        self.tree.account_for_write(&set.path, i64::from(stat.data_length) - old_len);
        self.report(EventKind::DataChanged, id);
        Ok(stat)
    }

    fn set_acl(&mut self, set: txn::SetAcl) -> Result<Stat, ErrorCode> {
        let id = self.tree.nodes.find(&set.path).ok_or(ErrorCode::NoNode)?;
        let node = &mut self.tree.nodes[id];
        (node.acl, node.meta.aversion) = (self.tree.acls.intern(set.acl), set.aversion);
        Ok(node.stat())
    }

    fn close_session(&mut self, listed: Vec<String>) {
        let session = self.header.session;
        self.tree.sessions.remove(&session);
        for path in listed {
            let _absent = self.delete(&path);
        }
        // The list is left out of old logs, and when it is too long. Sorting gives every member
        // the same order.
        let mut unlisted: Vec<String> = self.tree.ephemerals(session).map(str::to_owned).collect();
        unlisted.sort_unstable();
        for path in unlisted {
            let _absent = self.delete(&path);
        }
    }

    fn report(&mut self, kind: EventKind, id: NodeId) {
        let node = &self.tree.nodes[id];
        (self.on_change)(kind, node.path(), &node.acl);
    }
}
