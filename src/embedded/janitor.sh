# Removes the directory $1 once standard input ends and the server in it has stopped.
read -r _
for _ in $(seq 200); do
  [ -e "$1/cluster/data/postmaster.pid" ] || break
  sleep 0.05
done
# An initdb that was under way may still be writing.
rm -rf -- "$1" || { sleep 2; rm -rf -- "$1"; }
