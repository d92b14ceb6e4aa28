//! An MCP client on a child's pipes.

use std::{
    io::{BufRead, BufReader, Write},
    process::{ChildStdin, ChildStdout, Command, Stdio},
};

use crate::{
    Result,
    rig::{INITIALIZE, Process, check_answer, tool_call},
};

pub struct Client {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    line: Vec<u8>,
    _process: Process,
}

impl Client {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or("no pipes")?;
        let mut client = Self {
            input,
            output: BufReader::with_capacity(1 << 16, output),
            line: Vec::new(),
            _process: Process(child),
        };
        client.exchange(INITIALIZE.to_owned())?;
        Ok(client)
    }

    pub fn call(&mut self, note: &str) -> Result {
        check_answer(self.exchange(tool_call(note, ""))?)
    }

    pub fn exchange(&mut self, message: String) -> Result<&[u8]> {
        self.input.write_all((message + "\n").as_bytes())?;
        self.line.clear();
        self.output.read_until(b'\n', &mut self.line)?;
        Ok(&self.line)
    }
}
