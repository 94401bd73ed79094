//! A ZooKeeper ensemble for tests, in one process or one member per process.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    zk_testserver::cli::main()
}
