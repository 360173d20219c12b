//! Checks that a run does not use one file for two purposes, such as reading its own output. The
//! checks are made before any file is read or written.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};

use crate::exit::Exit;
use crate::input::Source;
use crate::quote::quoted_name;
use crate::sys::{self, Kind};

pub struct Files {
    inputs: Vec<Kind>,
    /// Each output opened so far, with the name by which messages refer to it.
    outputs: Vec<(Kind, &'static str)>,
}

impl Files {
    /// Identifies the input files and stdout. Fails if an input cannot be read, or is also stdout.
    pub fn inspect(sources: &[Source]) -> Result<Self> {
        let inputs = sources.iter().map(Source::inspect).collect::<Result<Vec<_>>>()?;
        let stdout = Kind::of(sys::stdout());
        if let Some(index) = inputs.iter().position(|input| input.is_same_as(stdout))
            && matches!(stdout, Kind::File { .. })
        {
            let name = sources[index].name();
            return Err(Exit::Usage
                .because(format!("{name} is also stdout, so leaky would read its own output")));
        }
        Ok(Self { inputs, outputs: vec![(stdout, "stdout")] })
    }

    /// Returns the length of the input in bytes, or `None` unless all inputs are regular files.
    pub fn input_length(&self) -> Option<u64> {
        let length = |input: &Kind| match input {
            Kind::File { length, .. } => Some(*length),
            _ => None,
        };
        self.inputs.iter().map(length).sum()
    }

    /// Opens `path`, the value of `option`, for appending. Fails if the run already uses the same
    /// file as an input or an output.
    pub fn append_to(&mut self, option: &'static str, path: &Path) -> Result<File> {
        let name = quoted_name(path);
        if path.as_os_str() == "-" {
            return Err(Exit::Usage.because(format!("{option} needs a file, and '-' is none")));
        }
        let existing = Kind::at(path).ok();
        let mut others =
            self.inputs.iter().map(|&kind| (kind, "an input")).chain(self.outputs.iter().copied());
        if let Some((_, role)) =
            others.find(|&(other, _)| existing.is_some_and(|kind| kind.is_same_as(other)))
        {
            return Err(Exit::Usage.because(format!("the {option} file {name} is also {role}")));
        }
        // Open a regular file for reading too, to check whether it ends with a delimiter. Never
        // open a pipe for reading: leaky would become one of the pipe's readers, and so would get
        // no error when the real reader exits.
        let is_file = matches!(existing, None | Some(Kind::File { .. }));
        let file = match existing {
            // If stderr is redirected to the same file, duplicate stderr's file descriptor. Opening
            // the file again would give a separate file offset, and messages on stderr could then
            // overwrite the appended lines.
            Some(kind) if kind.is_same_as(Kind::of(sys::stderr())) => {
                sys::stderr().try_clone_to_owned().map(File::from)
            }
            _ => File::options().read(is_file).append(true).create(true).open(path),
        };
        let file = file.with_context(|| format!("cannot open {option} file {name}"))?;
        self.outputs.push((Kind::of(&file), option));
        Ok(file)
    }
}
