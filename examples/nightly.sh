#!/usr/bin/env bash
# Prints a report on a log only if something in it needs attention, so that cron mails only then.
# A log that is missing, empty or stale, or a model that cannot be reached, is never taken for a quiet night:
# stderr says why, and the status is 1.
# Usage: nightly.sh LOG [AGE]    With an AGE such as 25h, only the lines since then are judged.
set -uo pipefail

log=${1:?usage: nightly.sh LOG [AGE]}
question="Does anything in this log need attention? Count failures, a change over time, a number far from its usual
value, a resource that is running out, and a silence. Routine lines do not count."

if [[ ! -s $log && ! -p $log ]]; then
  echo "$log is missing or empty." >&2
  exit 1
fi

# Status 1 is "no" only with an answer, since a file or a program that cannot be opened gives it too.
answer=$(ai-send -c nightly --new -f logs ${2:+--since "$2"} --test "$question" <"$log")
case $? in
0)
  if ! ai-send -c nightly -n "What needs attention? Say what changed, when and by how much, and quote a line."; then
    echo "Something in $log needs attention, but the report failed." >&2
    exit 1
  fi
  ;;
1) [[ -n $answer ]] ;;
*) exit 1 ;;
esac
