#!/busybox sh
# A guest's first process. /settings comes from machine.py.
set -e
/busybox mkdir -p /bin /dev /host /changes /new
/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs dev /dev
exec </dev/null >/dev/console 2>&1
. /settings

for module in /module-*; do insmod "$module"; done

# The host's files, under a layer in memory: everything is writable, /tmp included, while a venv
# in /tmp stays in view and the host is never changed.
over_9p=trans=virtio,version=9p2000.L,msize=512000,noxattr
mount -t 9p -o "$over_9p,ro,cache=loose" host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /new

mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t devtmpfs dev /new/dev
mkdir -p /new/dev/shm /new/dev/pts /new/run/lanebench/python "/new$SHARED"
mount -t tmpfs shm /new/dev/shm
mount -t devpts pts /new/dev/pts
mount -t 9p -o "$over_9p,cache=mmap" shared "/new$SHARED"
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

cp /busybox /agent.py /new/run/lanebench
ln -s "$PYVERBS" /new/run/lanebench/python/pyverbs
rm -f /new/etc/hosts /new/etc/resolv.conf
printf '127.0.0.1 localhost\n::1 localhost\n%s\n' "$HOSTS" >/new/etc/hosts
hostname "$NAME"

# Lets the kernel load other modules on demand, such as netem.
modules="/lib/modules/$(uname -r)"
chroot /new /run/lanebench/busybox mkdir -p "$modules"
chroot /new /run/lanebench/busybox mount --bind "$MODULES" "$modules"

ip link set lo up
ip link set eth0 mtu 9000 up
ip address add "$ADDRESS/24" dev eth0
chroot /new "$RDMA" link add "${DRIVER}0" type "$DRIVER" netdev eth0

# The shell stays as process 1 to reap orphans. When it ends the kernel panics, and QEMU exits.
exec switch_root /new /run/lanebench/busybox sh -c \
    '"$0" -I -S /run/lanebench/agent.py; exit' "$PYTHON"
