#include "support/elf.hpp"

#include <elf.h>
#include <fcntl.h>

#include <cstring>

#include "support/error.hpp"
#include "support/hash.hpp"

namespace opforge::internal {
namespace {

template <typename Record>
std::optional<Record> record_at(std::string_view bytes, std::size_t offset) {
  if (offset + sizeof(Record) > bytes.size()) {
    return std::nullopt;
  }
  Record record;
  std::memcpy(&record, bytes.data() + offset, sizeof record);
  return record;
}

std::optional<std::string> build_id_in(std::string_view notes) {
  const auto padded = [](std::size_t size) { return (size + 3) / 4 * 4; };
  std::size_t offset = 0;
  while (const auto note = record_at<Elf64_Nhdr>(notes, offset)) {
    const auto description = offset + sizeof(Elf64_Nhdr) + padded(note->n_namesz);
    if (note->n_type == NT_GNU_BUILD_ID && description + note->n_descsz <= notes.size()) {
      return to_hex(notes.substr(description, note->n_descsz));
    }
    offset = description + padded(note->n_descsz);
  }
  return std::nullopt;
}

std::optional<Elf64_Ehdr> header_of(const File& file) {
  const auto header = record_at<Elf64_Ehdr>(file.read(0, sizeof(Elf64_Ehdr)), 0);
  const bool is_elf = header && std::memcmp(header->e_ident, ELFMAG, SELFMAG) == 0;
  return is_elf && header->e_ident[EI_CLASS] == ELFCLASS64 ? header : std::nullopt;
}

}  // namespace

std::optional<std::string> read_section(const Path& path, std::string_view name) {
  const File file = File::open(path, O_RDONLY);
  const auto header = header_of(file);
  if (!header) {
    return std::nullopt;
  }
  const std::string table = file.read(header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr));
  const auto bytes_of = [&](const Elf64_Shdr& section) {
    return file.read(section.sh_offset, std::min(section.sh_size, file.size()));
  };
  const auto names = record_at<Elf64_Shdr>(table, header->e_shstrndx * sizeof(Elf64_Shdr));
  const std::string all_names = names ? bytes_of(*names) : "";
  for (std::size_t offset = 0; const auto section = record_at<Elf64_Shdr>(table, offset);
       offset += sizeof(Elf64_Shdr)) {
    if (section->sh_name < all_names.size() && &all_names[section->sh_name] == name) {
      return bytes_of(*section);
    }
  }
  return std::nullopt;
}

std::string library_identity(const Path& library) {
  const File file = File::open(library, O_RDONLY);
  const FileStatus status = file.status();
  const auto header = header_of(file);
  if (!header) {
    fail(ErrorCode::io, "{} is not a 64-bit shared library", library.native());
  }
  // Sections, not segments: in NVIDIA's 12.0 wheel the note segment points at the wrong bytes.
  const std::size_t table_size = header->e_shnum * sizeof(Elf64_Shdr);
  const std::string table = file.read(header->e_shoff, table_size);
  if (table.size() != table_size) {
    fail(ErrorCode::io, "{} is truncated", library.native());
  }
  for (std::size_t offset = 0; const auto section = record_at<Elf64_Shdr>(table, offset);
       offset += sizeof(Elf64_Shdr)) {
    if (section->sh_type == SHT_NOTE && section->sh_size <= 4096) {
      if (auto id = build_id_in(file.read(section->sh_offset, section->sh_size))) {
        return std::move(*id);
      }
    }
  }
  return Digest::of(
             formatted("{} {} {}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec))
      .hex();
}

}  // namespace opforge::internal
