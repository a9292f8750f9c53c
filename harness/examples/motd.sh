#!/bin/sh
# A writer and a reader of /proc/motd, which motd.patch adds.
for round in $(seq 200); do echo "message $round" >/proc/motd; done &
for round in $(seq 200); do read -r _ </proc/motd; done
wait
