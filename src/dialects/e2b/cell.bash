# Prepares a shell for a cell, which it reads into $e2b_code. Arguments: ID CWD [NAME VALUE]...
# The directory, variables, functions, aliases and options go on to the next cell, in a file.
# With only an ID, it forgets them.
e2b_state=${TMPDIR:-/tmp}/.bash-context-$1
(($# > 1)) || PATH=/usr/bin:/bin exec rm -f -- "$e2b_state"

e2b_save() {
    { e2b_status=$?; set +eux; } 2>/dev/null
    eval "$e2b_undo"
    # With Landlock, the sandbox of a later cell may be in another directory.
    [[ $HOME:$TMPDIR != "$e2b_places" ]] || e2b_own="@(HOME|TMPDIR|$e2b_own)"
    {
        printf 'cd -- %q 2>/dev/null || cd\n' "$PWD"
        for e2b_name in "${e2b_inherited[@]}"; do
            [[ -v $e2b_name ]] || printf 'unset %s\n' "$e2b_name"
        done
        mapfile -t e2b_names < <(shopt -s extglob; shopt -u nocasematch; compgen -v -X "$e2b_own")
        declare -p -- "${e2b_names[@]}"
        shopt -p
        declare -f
        alias -p
        printf 'umask %s\n' "$(umask)"
    } 2>/dev/null >|"$e2b_state.new" &&
        PATH=/usr/bin:/bin mv -f -- "$e2b_state.new" "$e2b_state" ||
        echo "cinderbox: This cell's variables cannot be saved; the disk may be full." >&2
    e2b_save() { :; } # or the trap would save again
    exit "$e2b_status"
}

shopt -s extglob expand_aliases
e2b_own='@(e2b_*|_|BASH*|COMP_WORDBREAKS|DIRSTACK|EPOCH*|EUID|FUNCNAME|GROUPS|HISTCMD|LINENO|PIPESTATUS|PPID|PWD|?(S)RANDOM|SECONDS|SHELLOPTS|SHLVL|UID)'
e2b_places=$HOME:$TMPDIR
e2b_code=$(PATH=/usr/bin:/bin cat)
mapfile -t e2b_inherited < <(compgen -e)
if [[ -e $e2b_state ]]; then
    . "$e2b_state"
else
    cd && cd -- "${2/#\~/$HOME}" || exit
fi
e2b_undo=
for ((e2b_at = 3; e2b_at < $#; e2b_at += 2)); do
    e2b_name=${!e2b_at}
    e2b_undo+=$(printf 'unset -- %q; ' "$e2b_name"; declare -p -- "$e2b_name" 2>/dev/null)$'\n'
    export -- "$e2b_name=${@:e2b_at+1:1}"
done
set --
trap e2b_save EXIT
