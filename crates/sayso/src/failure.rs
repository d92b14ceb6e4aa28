//! How a command ends when it does not succeed.

use std::{io, process::ExitCode};

use sayso_core::{Problem, Problems};
use sayso_runtime::{ApplyError, StoreError};

use serde_json::json;

use crate::ui;

#[derive(Debug)]
pub enum Failure {
    /// Exit status 1: a check found something, or the request was refused. With no problems, the
    /// command has already said what.
    Refused(Vec<Problem>),
    /// Exit status 2: bad usage or config.
    Usage(Vec<Problem>),
    /// Whoever was reading the output has had enough.
    PipeClosed,
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    pub fn refused(message: impl Into<String>) -> Self {
        Self::Refused(vec![Problem::error(message)])
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::Usage(vec![Problem::error(message)])
    }

    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        if let Self::Refused(problems) | Self::Usage(problems) = &mut self
            && let Some(problem) = problems.last_mut()
        {
            problem.help = Some(help.into());
        }
        self
    }

    /// For a program that started this one: it reads the problems from stdout, and shows them itself.
    pub fn told_to_parent(self) -> Self {
        let (Self::Refused(problems) | Self::Usage(problems)) = &self else { return self };
        let text: String = problems.iter().map(ui::render).collect();
        let told = ui::json(&json!({ "error": anstream::adapter::strip_str(text.trim_end()).to_string() }));
        told.map_or(self, |()| Self::Usage(Vec::new()))
    }

    pub fn report(self, json: bool) -> ExitCode {
        let (status, problems) = match self {
            Self::Refused(problems) => (1, problems),
            Self::Usage(problems) => (2, problems),
            // As a shell reports SIGPIPE: a check that was cut short must not pass for one that passed.
            Self::PipeClosed => return ExitCode::from(141),
        };
        ui::problems(&problems, json);
        ExitCode::from(status)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::PipeClosed
        } else {
            Self::usage(error.to_string())
        }
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        StoreError::from(error).into()
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unusable(_) => Self::usage(error.to_string()),
            _ => Self::refused(error.to_string()),
        }
    }
}

/// In the policy, or in how the config fits the tools.
impl From<Problems> for Failure {
    fn from(Problems(problems): Problems) -> Self {
        Self::Refused(problems)
    }
}

impl From<ApplyError> for Failure {
    fn from(error: ApplyError) -> Self {
        match error {
            ApplyError::Invalid(problems) => problems.into(),
            ApplyError::Overtaken => Self::refused(error.to_string()),
            ApplyError::Store(error) => error.into(),
        }
    }
}
