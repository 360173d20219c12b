//! Builds the shell completions from the clap definition.
//!
//! The scripts that `clap_complete` generates cannot complete the names of the user's buckets. They
//! also do not expect a subcommand in place of RATE, or after NAME in `leaky ctl NAME pause`. This
//! module patches each script, and appends shell functions that fill those gaps.

use clap::{Args, Command, CommandFactory, Subcommand};
use clap_complete::Shell;

use crate::cli::args::{Cli, Throttle};
use crate::cli::named::NamedCommand;

const BASH: &str = r#"
_leaky_with_buckets() {
    if [[ $2 != */* && ( $3 = --name || ( $3 = ctl && $COMP_CWORD = 2 ) ) ]]; then
        local path name
        COMPREPLY=()
        compopt +o default +o bashdefault 2>/dev/null
        for path in ~/.local/state/leaky/*; do
            printf -v name %q "${path##*/}"
            [[ -f $path && $name = "$2"* ]] && COMPREPLY+=("$name")
        done
        return 0
    fi
    _leaky "$@"
}
"#;

const FISH: &str = r#"
function __fish_leaky_buckets
    if string match -q '*/*' -- (commandline -ct)
        __fish_complete_path (commandline -ct)
    else
        for path in ~/.local/state/leaky/*
            string replace -r '.*/' '' -- $path
        end
    end
end

function __fish_leaky_needs_name
    test (count (commandline -opc)) -eq 2
end

complete -c leaky -n "__fish_leaky_using_subcommand ctl" -f
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and __fish_leaky_needs_name" -a "(__fish_leaky_buckets)"
complete -c leaky -l name -x -n "not __fish_leaky_using_subcommand ctl" -a "(__fish_leaky_buckets)"
"#;

const ZSH: &str = r#"_leaky_buckets() {
    if [[ $PREFIX = */* ]]; then
        _files
    else
        compadd "$@" -- ~/.local/state/leaky/*(N-.:t)
    fi
}

_leaky() {
    if (( CURRENT == 3 )) && [[ $words[2] = ctl ]]; then
        _leaky_buckets
    elif (( CURRENT > 2 )) && [[ $words[2] = (wait|ctl) ]]; then
        _leaky_named "$@"
    else
        (( CURRENT == 2 )) && _leaky_named_commands
        _leaky_throttle "$@"
    fi
}

if [ "$funcstack[1]" = "_leaky" ]; then
    _leaky "$@"
else
    compdef _leaky leaky
fi
"#;

pub fn bash() -> String {
    generate(Shell::Bash, Cli::command()).replace("-F _leaky ", "-F _leaky_with_buckets ") + BASH
}

pub fn fish() -> String {
    let mut script = generate(Shell::Fish, Cli::command());
    // Offer the options after RATE too, and not only before the first positional argument.
    for option in ["-s", "-l"] {
        script = script.replace(
            &format!("__fish_leaky_needs_command\" {option}"),
            &format!("not __fish_seen_subcommand_from wait ctl\" {option}"),
        );
    }
    // Offer the actions of `ctl`, such as `pause`, only after NAME has been typed.
    script.replace("ctl; and not ", "ctl; and not __fish_leaky_needs_name; and not ") + FISH
}

/// Returns the zsh completion script. The script has one generated function for `leaky RATE` and
/// another for the subcommands. The hand-written `_leaky` in [`ZSH`] chooses between them.
pub fn zsh() -> String {
    let throttle = Throttle::augment_args(Command::new("leaky_throttle"));
    let named = NamedCommand::augment_subcommands(
        Command::new("leaky_named").disable_help_subcommand(true),
    );
    let mut script = String::from("#compdef leaky\n");
    for command in [throttle, named] {
        let generated = generate(Shell::Zsh, command);
        for line in generated.lines().skip(1).take_while(|line| !line.contains("$funcstack")) {
            script += line;
            script += "\n";
        }
    }
    // clap_complete declares the FILE arguments as `*::files`, which stops zsh from offering
    // options after RATE. With a single colon, zsh still offers them.
    script.replace("'*::files", "'*:files").replace(":NAME:_default", ":NAME:_leaky_buckets") + ZSH
}

fn generate(shell: Shell, mut command: Command) -> String {
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    String::from_utf8_lossy(&script).into()
}
