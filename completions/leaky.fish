# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_leaky_global_optspecs
    string join \n generate= b/burst= quota= name= D/delimiter= 0/null chunk= lines F/field-separator= csv header json c/capacity= overflow= d/drop dropped= drain= max-wait= max-memory= hold write-ahead key-field= key-regex= key-rate= total= pass= record-start= mark= j/jobs= n/batch= jobs-per-key= I/replace= k/keep-order tag= line-buffer stdin timeout= retries= retry-delay= no-retry= adapt refused= halt-after= done= joblog= trusted replay= time-field= time-format= dry-run t/timestamp= stats= p/progress s/size= q/quiet h/help V/version
end

function __fish_leaky_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_leaky_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_leaky_using_subcommand
    set -l cmd (__fish_leaky_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l generate -d 'Print the man page or shell completions' -r -f -a "man\t''
bash\t''
zsh\t''
fish\t''"
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s b -l burst -d 'Let this much leave at once after idling' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l quota -d 'At most AMOUNT in any WINDOW: 100/2min' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l name -d 'Share the limits with runs of this name' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s D -l delimiter -d 'Records end in this byte: \'\\r\', \';\'' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l chunk -d 'Records are chunks of this size' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s F -l field-separator -d 'Split columns at TEXT instead of blanks; \\t is a tab' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s c -l capacity -d 'How much input may wait: 500, 4MiB or 2s' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l overflow -d 'When full: block, drop-newest, drop-oldest or fail' -r -f -a "block\t''
drop-newest\t''
drop-oldest\t''
fail\t''"
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l dropped -d 'Append dropped and unsent records to FILE' -r -F
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l drain -d 'After SIGTERM, keep sending for up to this long' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l max-wait -d 'Stop if the next turn is further away than this' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l max-memory -d 'Limit the memory for records' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l key-field -d 'Limit each value of FIELD: 3, city or .user.id' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l key-regex -d 'Limit each match of the regular expression RE' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l key-rate -d 'Give one key its own rate: noisy=2/s' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l total -d 'Limit the rate of all keys together' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l pass -d 'Never limit or drop a record that matches RE' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l record-start -d 'Start a record of several lines at each match of RE' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l mark -d 'Show in the output where records were dropped' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s j -l jobs -d 'How many jobs run at once [default: 1]' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s n -l batch -d 'Give up to N records to one job' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l jobs-per-key -d 'How many jobs of one key run at once' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s I -l replace -d 'Use TEXT in place of {}' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l tag -d 'Start each line of output with its record' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l timeout -d 'End a command that runs longer than this' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l retries -d 'Start a failed job again, up to N times' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l retry-delay -d 'The delay before the first retry [default: 1s]' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l no-retry -d 'Never retry a failed job whose stderr matches RE' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l refused -d 'For --adapt, the text on stderr that means a refusal' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l halt-after -d 'Stop after N jobs in a row have failed' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l done -d 'List jobs that succeed, and skip those listed' -r -F
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l joblog -d 'Append a line of JSON to FILE for each try' -r -F
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l replay -d 'Make each record arrive at its own timestamp' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l time-field -d 'The field that holds the timestamp for --replay' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l time-format -d 'The layout of the timestamps for --replay, as a strftime format' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s t -l timestamp -d 'Stamp each record; KIND: wait, level, iso, local, %T' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l stats -d 'Print a summary on stderr at the end' -r -f -a "text\t''
json\t''"
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s s -l size -d 'The total for --progress, when the input is a pipe' -r
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s 0 -l null -d 'Records end in NUL'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l lines -d 'Keep lines whole under a rate in bytes'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l csv -d 'Records are CSV rows: {city} in a command is a cell'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l header -d 'Treat the first CSV row as a header, even if no column is named'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l json -d 'Records are JSON: {.user.id} in a command is a value'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s d -l drop -d 'Drop what does not fit, instead of blocking'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l hold -d 'Send a record only when the previous one has been read'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l write-ahead -d 'Turn --hold off, even for xargs and parallel'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s k -l keep-order -d 'Write the results in input order'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l line-buffer -d 'Write each line of a job\'s stdout as it comes'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l stdin -d 'Give the record to the job as its stdin'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l adapt -d 'Find the rate that the server allows, up to RATE'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l trusted -d 'Allow records to be code, options or curl\'s @FILE'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -l dry-run -d 'Show what would happen, without waiting'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s p -l progress -d 'Show progress, if stderr is a terminal'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s q -l quiet -d 'Print errors, but no notices'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c leaky -n "not __fish_seen_subcommand_from wait ctl" -s V -l version -d 'Print version'
complete -c leaky -n "__fish_leaky_needs_command" -a "wait" -d 'Wait for one turn from a named bucket'
complete -c leaky -n "__fish_leaky_needs_command" -a "ctl" -d 'Show, pause or change the rate of a named bucket'
complete -c leaky -n "__fish_leaky_using_subcommand wait" -l name -d 'The bucket: a word, a path or a Redis URL' -r
complete -c leaky -n "__fish_leaky_using_subcommand wait" -l timeout -d 'If the wait would be longer than this, exit 3 at once without using a turn' -r
complete -c leaky -n "__fish_leaky_using_subcommand wait" -l quota -d 'Also allow at most AMOUNT in any WINDOW: 100/2min' -r
complete -c leaky -n "__fish_leaky_using_subcommand wait" -l cost -d 'How much this turn uses of each quota that has a FIELD' -r
complete -c leaky -n "__fish_leaky_using_subcommand wait" -s b -l burst -d 'Allow this many turns at once after idling' -r
complete -c leaky -n "__fish_leaky_using_subcommand wait" -s q -l quiet -d 'Print errors, but no notices'
complete -c leaky -n "__fish_leaky_using_subcommand wait" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and not __fish_leaky_needs_name; and not __fish_seen_subcommand_from status pause resume reset rate" -s h -l help -d 'Print help'
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and not __fish_leaky_needs_name; and not __fish_seen_subcommand_from status pause resume reset rate" -a "status" -d 'Show the state of the bucket'
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and not __fish_leaky_needs_name; and not __fish_seen_subcommand_from status pause resume reset rate" -a "pause" -d 'Pause every run that uses the bucket'
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and not __fish_leaky_needs_name; and not __fish_seen_subcommand_from status pause resume reset rate" -a "resume" -d 'End a pause'
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and not __fish_leaky_needs_name; and not __fish_seen_subcommand_from status pause resume reset rate" -a "reset" -d 'End a pause, restore each run\'s own rate, and repair damaged state'
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and not __fish_leaky_needs_name; and not __fish_seen_subcommand_from status pause resume reset rate" -a "rate" -d 'Replace the rate of every run'
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and __fish_seen_subcommand_from status" -l json -d 'Print the state as one line of JSON'
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and __fish_seen_subcommand_from status" -s h -l help -d 'Print help'
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and __fish_seen_subcommand_from pause" -l for -d 'Undo the change after this long' -r
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and __fish_seen_subcommand_from pause" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and __fish_seen_subcommand_from resume" -s h -l help -d 'Print help'
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and __fish_seen_subcommand_from reset" -s h -l help -d 'Print help'
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and __fish_seen_subcommand_from rate" -l for -d 'Undo the change after this long' -r
complete -c leaky -n "__fish_leaky_using_subcommand ctl; and __fish_seen_subcommand_from rate" -s h -l help -d 'Print help (see more with \'--help\')'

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
