//! The man page and the shell completions, which `--generate` prints.
//!
//! These files are committed in `man/` and `completions/`, and compiled into the binary. The code
//! that generates them is only built for the test below, which checks that they are up to date.
//! To rewrite them, run `RENEW=1 cargo test --bin leaky generated`.

#[cfg(test)]
mod completions;
#[cfg(test)]
mod man;

use super::args::Document;

/// Returns the committed text of `document`.
pub fn text(document: Document) -> &'static str {
    match document {
        Document::Man => include_str!("../../../man/leaky.1"),
        Document::Bash => include_str!("../../../completions/leaky.bash"),
        Document::Zsh => include_str!("../../../completions/_leaky"),
        Document::Fish => include_str!("../../../completions/leaky.fish"),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::{env, fs};

    use super::*;

    #[test]
    fn the_committed_files_are_up_to_date() {
        for (document, path, fresh) in [
            (Document::Man, "man/leaky.1", man::page()),
            (Document::Bash, "completions/leaky.bash", completions::bash()),
            (Document::Zsh, "completions/_leaky", completions::zsh()),
            (Document::Fish, "completions/leaky.fish", completions::fish()),
        ] {
            if text(document) != fresh {
                assert!(
                    env::var_os("RENEW").is_some(),
                    "{path} is out of date; run `RENEW=1 cargo test --bin leaky generated`"
                );
                fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join(path), fresh).unwrap();
            }
        }
    }
}
