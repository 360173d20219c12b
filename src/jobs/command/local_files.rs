//! Recognises the values of curl's options that make curl read a local file, such as `-d @file`.
//! A record must not turn ordinary data into such a value, or curl would send the file.

use std::ffi::OsString;

use super::curl;
use super::wrappers::possible_programs;

/// How the value of a curl option names a file to read.
#[derive(Clone, Copy, Debug)]
enum FileSyntax {
    /// The syntax of options such as `curl --data`: `@file`.
    Leading,
    /// The syntax of options such as `curl --data-urlencode`: `@file` or `name@file`.
    AfterName,
    /// The syntax of `curl --form`: `name=@file`, `name=<file` or `name=text;headers=@file`.
    FormField,
}

/// The value of a curl option that could name a local file.
#[derive(Clone, Copy, Debug)]
pub struct CurlValue {
    /// Where the value starts within its argument, in bytes: 2 in `-d{}`, and 0 in `-d {}`.
    start: usize,
    syntax: FileSyntax,
}

/// Finds the curl options through which a record could make curl read a local file. An example is
/// `-d {}` with the record `@secret`. Returns the index in `words` and the value of each such
/// option. The caller must first replace the markers in `words` with harmless text.
///
/// The curl option `-d @{}` gets no guard, because the user typed the `@` and so intends the record
/// to be a file name.
pub fn values_to_guard(words: &[OsString]) -> Vec<(usize, CurlValue)> {
    let mut values = Vec::new();
    for (program, _) in possible_programs(words).filter(|&(_, name)| name == "curl") {
        for option in curl::parse_options(words, program) {
            let syntax = match option.name {
                "data" | "data-ascii" | "data-binary" | "json" | "header" | "proxy-header"
                | "url" | "write-out" => FileSyntax::Leading,
                "data-urlencode" | "url-query" | "variable" => FileSyntax::AfterName,
                "form" => FileSyntax::FormField,
                _ => continue,
            };
            if !syntax.names_file(option.value) {
                values.push((option.word, CurlValue { start: option.value_start, syntax }));
            }
        }
    }
    values
}

impl CurlValue {
    /// Returns an error message if curl would read a local file for this option. `argument` is the
    /// command-line argument after the record has been inserted.
    pub fn check(self, argument: &[u8]) -> Result<(), String> {
        if !self.syntax.names_file(argument.get(self.start..).unwrap_or_default()) {
            return Ok(());
        }
        let remedy = match self.syntax {
            FileSyntax::Leading => "put text before the marker, use --data-raw for data",
            FileSyntax::AfterName => "put name= before the marker",
            FileSyntax::FormField => "use --form-string",
        };
        Err(format!("curl would read a local file for it; {remedy}, or give --trusted"))
    }
}

impl FileSyntax {
    fn names_file(self, value: &[u8]) -> bool {
        match self {
            Self::Leading => value.starts_with(b"@"),
            Self::AfterName => value.iter().find(|byte| b"=@".contains(byte)) == Some(&b'@'),
            Self::FormField => {
                let Some(equals) = memchr::memchr(b'=', value) else { return false };
                let content = value[equals + 1..].to_ascii_lowercase();
                let is_file = |text: &[u8]| matches!(text, [b'@' | b'<', ..]);
                let attributes = content.split(|&byte| byte == b';').skip(1);
                let mut headers =
                    attributes.filter_map(|text| text.trim_ascii().strip_prefix(b"headers="));
                is_file(&content) || headers.any(|text| is_file(text.trim_ascii()))
            }
        }
    }
}
