#!/bin/sh
# The first process of the node's namespaces. Its arguments are the node's folder and the kubelet's command.
set -eu
cd "$1"
shift
# Anywhere else, the mounts below would hide the machine's own folders.
[ $$ = 1 ]

# containerd and the kubelet have paths below these built in.
for folder in /run /var/lib /var/log; do
  mount -t tmpfs tmpfs "$folder"
done

# The kubelet changes these for the whole machine, unless it reads the values that it wants.
pretend() {
  file=/run/$(basename "$1")
  echo "$2" >"$file"
  mount --bind "$file" "/proc/sys/$1"
}
pretend vm/overcommit_memory 1
pretend vm/panic_on_oom 0
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
pretend kernel/keys/root_maxkeys 1000000
pretend kernel/keys/root_maxbytes 25000000

containerd --config containerd.toml >containerd.log 2>&1 &
# The kubelet gives up if the runtime does not answer. ctr waits for it.
ctr --address containerd.sock --connect-timeout 60s version
# Not exec: the shell stays, to reap the shims.
"$@"
exit 1
