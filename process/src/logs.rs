//! What is logged, and how.

use std::io::{self, IsTerminal};

use anyhow::Context;
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use tracing_subscriber::{EnvFilter, Layer, Registry, fmt, layer::SubscriberExt, util::SubscriberInitExt};

/// The flags that every command takes for that.
#[derive(Args, Serialize, Deserialize)]
pub struct LogOptions {
    /// What to log: a level, or directives such as info,kaniward_controller=debug
    #[arg(long, env, global = true, help_heading = "Logging", default_value = "info")]
    pub log_filter: String,
    /// How to write logs
    #[arg(long, env, global = true, help_heading = "Logging", default_value = "text")]
    pub log_format: LogFormat,
}

/// How a line of the log is written.
#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
#[expect(missing_docs, reason = "--help would show them")]
pub enum LogFormat {
    Text,
    Json,
}

impl LogOptions {
    /// What writes the logs to standard error.
    pub fn layer(&self) -> anyhow::Result<impl Layer<Registry> + use<>> {
        let filter = EnvFilter::try_new(&self.log_filter);
        let filter = filter.with_context(|| format!("--log-filter {:?} is not a filter", self.log_filter))?;
        let logs = match self.log_format {
            LogFormat::Text => fmt::layer().with_writer(io::stderr).with_ansi(is_coloured(&io::stderr())).boxed(),
            LogFormat::Json => fmt::layer().with_writer(io::stderr).json().boxed(),
        };
        Ok(logs.with_filter(filter))
    }

    /// Starts the logs of a program that sends no traces.
    pub fn start(&self) -> anyhow::Result<()> {
        tracing_subscriber::registry().with(self.layer()?).init();
        Ok(())
    }
}

/// Whether to write colours to a stream.
pub fn is_coloured(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
