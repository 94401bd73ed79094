//! Java programs on Debian's jars.

use std::process::Command;

/// Apache's server, client and shell. Its manifest brings in what they need, except a logger.
pub const ZOOKEEPER: &[&str] = &["zookeeper", "slf4j-simple"];

/// What Apache needs besides, for TLS.
pub const NETTY: &[&str] = &["netty-codec", "netty-resolver", "netty-transport-native-unix-common"];

/// Curator's recipes, on top of [`ZOOKEEPER`].
pub const CURATOR: &[&str] = &["curator-client", "curator-framework", "curator-recipes", "guava"];

/// Curator's service discovery, on top of [`CURATOR`].
pub const DISCOVERY: &[&str] =
    &["curator-x-discovery", "jackson-annotations", "jackson-core", "jackson-databind"];

/// Flags for a JVM that should start fast and stay small rather than run fast.
pub const SHORT_LIVED: &[&str] = &["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xshare:auto"];

/// The class path of these groups of jars.
pub fn class_path(jars: &[&[&str]]) -> String {
    let paths = jars.concat().into_iter().map(|name| format!("/usr/share/java/{name}.jar"));
    paths.collect::<Vec<_>>().join(":")
}

/// `java` with this class path, logging errors only. Flags and a class or source file follow.
pub fn command(class_path: &str) -> Command {
    let mut command = Command::new("java");
    command.args(["-cp", class_path, "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]);
    // A killed JVM would leave its counters behind in the temporary directory.
    command.arg("-XX:-UsePerfData");
    command
}
