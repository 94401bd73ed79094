//! The requests that a member answers from its own tree.

use bytes::BytesMut;
use zk_proto::request::{Read, ReadOps, SetWatches};
use zk_proto::response::{Data, OpResults};
use zk_proto::{
    AddWatchMode, ErrorCode, EventKind, Id, OpResult, Perms, Record, ReplyHeader, Request,
    Response, SessionId, WatchKind, WatcherEvent, Zxid, encode_buffer, encode_list, xid,
};

use super::{ConnId, acl};
use crate::config::Settings;
use crate::tree::{Node, Tree};
use crate::watches::Watches;

/// The most data and names in the reply to a multiRead. One request can name a large node tens
/// of thousands of times.
const MAX_MULTI_READ_BYTES: usize = 64 << 20;

/// One connection's view of the tree.
pub(crate) struct Reader<'a> {
    pub settings: &'a Settings,
    pub tree: &'a Tree,
    pub watches: &'a mut Watches,
    pub conn: ConnId,
    pub session: SessionId,
    pub identities: &'a [Id],
}

impl<'a> Reader<'a> {
    /// Appends whole frames: any events that restored watches have missed, then the reply.
    pub fn answer(&mut self, xid: i32, request: &Request, out: &mut BytesMut) {
        match request {
            Request::SetWatches(watches) => self.restore_one_shots(watches, out),
            Request::SetWatches2(watches) => {
                self.restore_one_shots(&watches.one_shot, out);
                watches.persistent.iter().for_each(|path| self.watch(path, WatchKind::Persistent));
                watches.recursive.iter().for_each(|path| self.watch(path, WatchKind::Recursive));
            }
            _ => {}
        }

        let xid = if matches!(request, Request::Ping) { xid::PING } else { xid };
        let header = ReplyHeader { xid, zxid: self.tree.last_zxid(), code: ErrorCode::Ok };
        let start = out.len();
        let mut result = Ok(());
        header.write_frame(out, |out| result = self.write_body(request, out));
        if let Err(code) = result {
            out.truncate(start);
            ReplyHeader { code, ..header }.write_frame(out, |_| {});
        }
    }

    fn write_body(&mut self, request: &Request, out: &mut BytesMut) -> Result<(), ErrorCode> {
        match request {
            Request::Ping | Request::SetWatches(_) | Request::SetWatches2(_) => {}
            Request::Exists(read) => self.exists(read)?.stat().encode(out),
            Request::GetData(read) => {
                let node = self.read(read, WatchKind::Data)?;
                match node.data() {
                    Some(data) => data.encode(out),
                    None => None::<bytes::Bytes>.encode(out),
                }
                node.stat().encode(out);
            }
            Request::GetChildren(read) | Request::GetChildren2(read) => {
                let node = self.read(read, WatchKind::Children)?;
                encode_list(self.tree.child_names(node), out, encode_buffer);
                if matches!(request, Request::GetChildren2(_)) {
                    node.stat().encode(out);
                }
            }
            Request::GetAcl(path) => {
                let node = self.node(path, Perms::READ | Perms::ADMIN)?;
                let is_admin = self.node(path, Perms::ADMIN).is_ok();
                encode_list(node.acl.iter(), out, |entry, out| {
                    if is_admin { entry.encode(out) } else { acl::without_hash(entry).encode(out) }
                });
                node.stat().encode(out);
            }
            Request::GetAllChildrenNumber(path) => {
                let count = self.tree.descendant_count(self.node(path, Perms::READ)?);
                i32::try_from(count).unwrap_or(i32::MAX).encode(out);
            }
            Request::GetEphemerals(prefix) => {
                let prefix = prefix.as_deref().filter(|prefix| !matches!(prefix.trim(), "" | "/"));
                let own = self.tree.ephemerals(self.session);
                let mut paths: Vec<_> = own
                    .filter(|path| prefix.is_none_or(|prefix| path.starts_with(prefix)))
                    .collect();
                // The tree's order differs between members.
                paths.sort_unstable();
                encode_list(paths.iter().rev().map(|path| path.as_bytes()), out, encode_buffer);
            }
            Request::MultiRead(ops) => self.multi_read(ops)?.encode(out),
            Request::AddWatch(add) => {
                let kind = match add.mode {
                    AddWatchMode::Persistent => WatchKind::Persistent,
                    AddWatchMode::Recursive => WatchKind::Recursive,
                };
                self.watch(&add.path, kind);
                Response::AddWatch(ErrorCode::Ok).encode(out);
            }
            Request::CheckWatches(watches) => {
                let found = self.watches.contains(self.conn, &watches.path, watches.kind);
                found.then_some(()).ok_or(ErrorCode::NoWatcher)?;
            }
            Request::RemoveWatches(watches) => {
                let found = self.watches.remove(self.conn, &watches.path, watches.kind);
                found.then_some(()).ok_or(ErrorCode::NoWatcher)?;
            }
            Request::WhoAmI => {
                Response::WhoAmI(self.identities.iter().map(acl::describe).collect()).encode(out);
            }
            _ => return Err(ErrorCode::Unimplemented),
        }
        Ok(())
    }

    /// The node at `path`, if the connection has one of `perms` on it.
    #[inline]
    fn node(&self, path: &str, perms: Perms) -> Result<&'a Node, ErrorCode> {
        let node = self.tree.get(path).ok_or(ErrorCode::NoNode)?;
        acl::require(self.settings, &node.acl, perms, self.identities)?;
        Ok(node)
    }

    fn watch(&mut self, path: &str, kind: WatchKind) {
        self.watches.add(self.conn, path, kind);
    }

    #[inline]
    fn read(&mut self, read: &Read, kind: WatchKind) -> Result<&'a Node, ErrorCode> {
        let node = self.node(&read.path, Perms::READ)?;
        if read.watch {
            self.watch(&read.path, kind);
        }
        Ok(node)
    }

    fn exists(&mut self, read: &Read) -> Result<&'a Node, ErrorCode> {
        let result = self.read(read, WatchKind::Data);
        if matches!(result, Err(ErrorCode::NoNode)) {
            if read.path.contains('\0') {
                return Err(ErrorCode::BadArguments);
            }
            if read.watch {
                self.watch(&read.path, WatchKind::Data);
            }
        }
        result
    }

    /// Apache ignores the watch flags here.
    fn multi_read(&self, ops: &ReadOps) -> Result<OpResults, ErrorCode> {
        let mut results = Vec::with_capacity(ops.0.len());
        let mut size = 0;
        for op in &ops.0 {
            if size > MAX_MULTI_READ_BYTES {
                return Err(ErrorCode::Marshalling);
            }
            results.push(self.read_one(op, &mut size));
        }
        Ok(OpResults(results))
    }

    fn read_one(&self, op: &Request, size: &mut usize) -> OpResult {
        let node = self.node(op.path().unwrap_or_default(), Perms::READ)?;
        if matches!(op, Request::GetData(_)) {
            *size += node.bytes().len();
            return Ok(Response::GetData(Data { data: node.data().cloned(), stat: node.stat() }));
        }
        let names = self.tree.child_names(node).map(|name| {
            *size += size_of::<String>() + name.len();
            String::from_utf8_lossy(name).into_owned()
        });
        Ok(Response::GetChildren(names.collect()))
    }

    /// Each watch either reports at once what it has missed, or is set again.
    fn restore_one_shots(&mut self, watches: &SetWatches, out: &mut BytesMut) {
        let tree = self.tree;
        let mut restore =
            |paths: &[String], kind, missed: &dyn Fn(Option<&Node>) -> Option<EventKind>| {
                for path in paths {
                    match missed(tree.get(path)) {
                        Some(kind) => {
                            WatcherEvent {
                                kind,
                                state: WatcherEvent::CONNECTED,
                                path: path.clone(),
                            }
                            .write_frame(Zxid::NONE, out);
                        }
                        None => self.watch(path, kind),
                    }
                }
            };
        restore(&watches.data, WatchKind::Data, &|node| match node {
            Some(node) => (node.meta.mzxid > watches.zxid).then_some(EventKind::DataChanged),
            None => Some(EventKind::Deleted),
        });
        restore(&watches.exist, WatchKind::Data, &|node| node.map(|_| EventKind::Created));
        restore(&watches.child, WatchKind::Children, &|node| match node {
            Some(node) => (node.meta.pzxid > watches.zxid).then_some(EventKind::ChildrenChanged),
            None => Some(EventKind::Deleted),
        });
    }
}
