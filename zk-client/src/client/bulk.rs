//! Many reads in few requests.

use futures::{StreamExt, TryStreamExt, stream};
use zk_proto::ErrorCode;

use crate::{Client, Error, ErrorKind, ReadOp, ReadResult, Result};

/// Reads per request, and requests in flight. Together they bound what a server must buffer.
const BATCH: usize = 128;
const WINDOW: usize = 4;

impl Client {
    /// Does any number of reads, and gives their results in order.
    ///
    /// They travel in batches, which cost a server far less than single calls do. Unlike a
    /// [`multi_read`](Self::multi_read) they do not see one point in the history, and each batch is
    /// [retried](Self::retry).
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let ensemble = zk_testserver::Ensemble::builder().servers(1).in_memory().start().await?;
    /// # let zk = zk_client::Client::connect(&ensemble).await?;
    /// use zk_client::{CreateMode, ReadOp};
    ///
    /// zk.create("/job-700", "", CreateMode::Persistent).await?;
    /// let jobs = zk.read_many((0..1000).map(|n| ReadOp::data(format!("/job-{n}")))).await?;
    /// assert_eq!(jobs.iter().position(Result::is_ok), Some(700));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// A node that is missing or may not be read fails alone. The whole call fails for a bad path,
    /// a single read that is over a limit, or a batch that its retries cannot get through.
    pub fn read_many<O: IntoIterator<Item = ReadOp>>(
        &self,
        ops: O,
    ) -> impl Future<Output = Result<Vec<Result<ReadResult>>>> + Send + use<O> {
        let (client, ops) = (self.clone(), Vec::from_iter(ops));
        async move {
            let batches: Vec<_> = ops.chunks(BATCH).map(|ops| client.read_batch(ops)).collect();
            stream::iter(batches).buffered(WINDOW).try_concat().await
        }
    }

    /// Halves a batch until its request and reply fit the limits.
    async fn read_batch(&self, ops: &[ReadOp]) -> Result<Vec<Result<ReadResult>>> {
        let mut found = Vec::with_capacity(ops.len());
        let mut size = ops.len();
        while let Some(part) = ops[found.len()..].chunks(size).next() {
            match self.retry(|| self.multi_read(part.iter().cloned())).await {
                Ok(results) => {
                    found.extend(results.into_iter().map(|it| it.map_err(Error::without_index)))
                }
                Err(error) if size > 1 && is_too_large(error.kind()) => size /= 2,
                Err(error) => return Err(error.without_index()),
            }
        }
        Ok(found)
    }
}

/// `Marshalling` is a server's word for a reply that it cannot build.
fn is_too_large(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(kind, RequestTooLarge { .. } | ReplyTooLarge { .. } | Server(ErrorCode::Marshalling))
}
