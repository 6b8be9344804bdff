#!/usr/bin/env bash
# Prints a report on a log only if something in it needs attention, so that cron mails only then.
# Usage: nightly.sh LOG
set -uo pipefail

ai-send -c nightly --new -f logs --test "Does anything in this log need attention?" <"$1" >/dev/null
case $? in
0) ai-send -c nightly -n "What needs attention? Be brief." ;;
1) ;;
*) exit 1 ;; # it could not be judged, and stderr says why
esac
