#!/bin/sh
# A formatter that is an executable: it reads one JSON record a line, and prints each distinct one with its count.
#
#   cut -d' ' -f1 access.log | ai-send -f examples/count_repeats.sh "is one client hammering us?"
sort | uniq -c | sort -rn
