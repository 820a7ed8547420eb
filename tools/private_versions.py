"""Renames the symbol versions that a package's private libraries define, as in
`python private_versions.py TREE`.

tools/package has renamed those libraries and their symbols, so a need for GLIBCXX_3.4.32 is met
inside the tree. auditwheel goes by a version's name alone, and would take it for a need of the
system's libstdc++. With these renamed, it sees exactly what the system must supply. patchelf has no
option for this."""

import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashTable

PRIVATE = "tandem-"
# The families of versions that a manylinux policy limits, apart from glibc's.
FAMILIES = ("CXXABI_", "GCC_", "GLIBCXX_", "LIBATOMIC_", "ZLIB_")
# Where the hash of the name lies in an Elf64_Verdef, and in an Elf64_Vernaux.
VERDEF_HASH, VERNAUX_HASH = 8, 0


def versions(elf: ELFFile, file_name: str) -> Iterator[tuple[str, int, int]]:
    """Yields, for each version that the file defines or needs, the library that it belongs to and
    the file offsets of its name and of that name's hash."""
    strings = elf.get_section_by_name(".dynstr")["sh_offset"]
    if section := elf.get_section_by_name(".gnu.version_d"):
        at = section["sh_offset"]
        for definition, names in section.iter_versions():
            yield file_name, strings + next(names)["vda_name"], at + VERDEF_HASH
            at += definition["vd_next"]
    if section := elf.get_section_by_name(".gnu.version_r"):
        at = section["sh_offset"]
        for library, needs in section.iter_versions():
            need_at = at + library["vn_aux"]
            for need in needs:
                yield library.name, strings + need["vna_name"], need_at + VERNAUX_HASH
                need_at += need["vna_next"]
            at += library["vn_next"]


def rename(path: Path) -> None:
    original = path.read_bytes()
    changed = bytearray(original)
    with path.open("rb") as file:
        found = list(versions(ELFFile(file), path.name))
    public = {name_at for library, name_at, _ in found if not library.startswith(PRIVATE)}
    for library, name_at, hash_at in found:
        name = original[name_at : original.index(0, name_at)].decode()
        if not library.startswith(PRIVATE) or not name.startswith(FAMILIES):
            continue
        if name_at in public:
            sys.exit(f"error: {path} takes {name} both from {library} and from a shared library")
        # A name of the same length fits in the string table.
        changed[name_at : name_at + len(name)] = name.lower().encode()
        struct.pack_into("<I", changed, hash_at, ELFHashTable.elf_hash(name.lower()))
    path.write_bytes(changed)


if __name__ == "__main__":
    for folder in ("bin", "lib"):
        for binary in Path(sys.argv[1], folder).iterdir():
            rename(binary)
