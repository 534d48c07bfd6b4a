#!/bin/sh
# Runs a trial PostgreSQL in an image that has its programs where Debian puts them, or on the PATH.
# The environment names the roles WRITER, READER and HISTORY, with PASSWORD, READER_PASSWORD and
# HISTORY_PASSWORD. TLS is on if $1 names the clients' authority, and CLIENT_CHECK then says how their
# certificates are checked.
set -eu
for programs in /usr/lib/postgresql/*/bin; do PATH=$PATH:$programs; done
export PGDATA=/var/lib/selvage/postgres
tls=/etc/selvage/tls

# A first start that is cut short must not leave half a database.
if [ ! -d "$PGDATA" ]; then
  rm -rf "$PGDATA.new"
  initdb --pgdata "$PGDATA.new" --username selvage --encoding UTF8 --no-locale \
    --auth-local trust --auth-host reject >/dev/null
  mv "$PGDATA.new" "$PGDATA"
fi
chmod 700 "$PGDATA" # fsGroup widens it

# login ROLE PASSWORD: set the role's password at every start, so that a replaced Secret takes
# effect. Each byte is escaped, because a line break would end the statement, and the error would
# quote the password.
login() {
  escaped=$(printf %s "$2" | od -An -v -tx1 | tr -d '\n' | sed 's/ /\\x/g')
  echo "DO 'BEGIN IF to_regrole(''\"$1\"'') IS NULL THEN CREATE ROLE \"$1\"; END IF; END'"
  printf "ALTER ROLE \"%s\" LOGIN PASSWORD E'%s'\n" "$1" "$escaped"
}
# The role selvage owns the tables, and the VCs and the history service act as that role.
{
  login "$WRITER" "$PASSWORD"
  login "$READER" "$READER_PASSWORD"
  login "$HISTORY" "$HISTORY_PASSWORD"
  for role in "$WRITER" "$HISTORY"; do
    echo "GRANT selvage TO \"$role\""
    echo "ALTER ROLE \"$role\" SET role = selvage"
  done
  echo "REVOKE CREATE ON SCHEMA public FROM PUBLIC"
  echo "GRANT SELECT ON ALL TABLES IN SCHEMA public TO \"$READER\""
  echo "ALTER DEFAULT PRIVILEGES FOR ROLE selvage GRANT SELECT ON TABLES TO \"$READER\""
} | postgres --single -c exit_on_error=on -c log_min_error_statement=panic postgres >/dev/null

if [ $# = 0 ]; then
  echo "host all $WRITER,$READER,$HISTORY all scram-sha-256" >/tmp/hba.conf
else
  echo "hostssl all $WRITER,$READER,$HISTORY all scram-sha-256 clientcert=$CLIENT_CHECK" >/tmp/hba.conf
  set -- -c ssl=on -c ssl_cert_file=$tls/tls.crt -c ssl_key_file=$tls/tls.key -c ssl_ca_file="$1"
  # PostgreSQL reads renewed certificates only when told to.
  seen=$(cat $tls/*.crt)
  while sleep 2; do
    now=$(cat $tls/*.crt) || continue
    [ "$now" = "$seen" ] || kill -HUP $$
    seen=$now
  done &
fi
echo 'local all all trust' >>/tmp/hba.conf

exec postgres -c listen_addresses='*' -c unix_socket_directories=/tmp -c hba_file=/tmp/hba.conf \
  -c max_connections=300 -c log_checkpoints=off "$@"
