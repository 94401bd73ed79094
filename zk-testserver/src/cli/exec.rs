//! `exec`: an ensemble that lives as long as a command.

use std::ffi::{OsString, c_int};
use std::io::ErrorKind;
use std::pin::pin;
use std::process::ExitCode;

use tokio::process::Command;

use super::args::EnsembleArgs;
use super::control::Endpoint;
use super::signals::{self, Signals};
use super::{Context, Failure, complain};

// What a shell exits with.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const KILLED_BY: c_int = 128;

pub(super) async fn run(args: EnsembleArgs, command: &[OsString]) -> Result<ExitCode, Failure> {
    let (program, arguments) = command.split_first().ok_or("no command").or_cannot("run")?;
    let mut signals = Signals::to_pass_on()?;
    let ensemble = tokio::select! {
        biased;
        signal = signals.next() => return Ok(exit_code(KILLED_BY + signal.number)),
        started = args.start(0) => started?,
    };
    let endpoint = Endpoint::bind().await?;

    let spawned = Command::new(program)
        .args(arguments)
        .env("ZK_CONNECT", ensemble.connect_string())
        .env("ZK_CONTROL", endpoint.url())
        .kill_on_drop(true)
        .spawn();
    let mut child = match spawned {
        Ok(child) => child,
        Err(error) => {
            complain(format_args!("cannot run {program:?}: {error}"));
            return Ok(
                if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN }.into()
            );
        }
    };

    let mut control = pin!(endpoint.serve(&ensemble));
    loop {
        tokio::select! {
            biased;
            status = child.wait() => {
                let status = status.or_cannot("wait for the command")?;
                let killed = || KILLED_BY + signals::that_ended(status).unwrap_or_default();
                return Ok(exit_code(status.code().unwrap_or_else(killed)));
            }
            signal = signals.next() => signal.pass_on(&child),
            never = &mut control => match never {},
        }
    }
}

fn exit_code(status: c_int) -> ExitCode {
    u8::try_from(status).map_or(ExitCode::FAILURE, ExitCode::from)
}
