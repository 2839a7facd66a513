# Completions for run. It is asked each time, so they are never out of date.

function __run_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l program $words[1]
    set -e words[1]
    for line in ($program __complete $words (string unescape -- "$typed") 2>/dev/null)
        if test "$line" = :files
            set -l key (string match --regex '^[\w.]+=' -- "$typed")
            for path in (__fish_complete_path (string replace -- "$key" '' "$typed"))
                printf '%s%s\n' "$key" $path
            end
        else
            printf '%s\n' $line
        end
    end
end

complete --command run --no-files --arguments '(__run_complete)'
