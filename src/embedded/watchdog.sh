# Runs the server "$@" for as long as anybody holds the FIFO on standard input open for writing.
# The kernel closes a process's files however it dies, so this also notices SIGKILL.
exec 3<&0 </dev/null
"$@" 3<&- &
server=$!
(
  read -r _ <&3
  exec 3<&-
  # A server that is still starting may miss the first signal.
  while kill -INT "$server"; do sleep 1; done
) >/dev/null 2>&1 &
reader=$!
exec 3<&-
wait "$server"
kill "$reader"
