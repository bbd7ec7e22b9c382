#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <random>
#include <system_error>

#include "base/checks.hpp"
#include "gaussprop/record.hpp"
#include "io/format.hpp"

namespace gaussprop {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

/// Throws the system's last error unless a call on `path` succeeded.
void require(bool succeeded, const std::string& path) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), path);
}

/// Whether there is a file at `path`. Refuses a folder, a device or a pipe.
bool find_file(const std::string& path, struct stat& status) {
  if (path.find('\0') != std::string::npos) {
    Status::invalid("path must not hold a null character").raise();
  }
  if (stat(path.c_str(), &status) != 0) {
    require(errno == ENOENT, path);
    return false;
  }
  if (S_ISDIR(status.st_mode)) throw std::system_error(EISDIR, std::generic_category(), path);
  if (!S_ISREG(status.st_mode)) Status::invalid("path must name a regular file").raise();
  return true;
}

/// Makes a rename in `folder` durable, where its file system can. The rename has already
/// happened, so a failure here is no failure to save.
void flush_folder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

void save(const Record& record, const std::string& path) {
  const std::string bytes = encode(record);
  struct stat old;
  const bool replacing = find_file(path, old);
  require(!replacing || access(path.c_str(), W_OK) == 0, path);
  // A symbolic link stays one, and the file that it names is replaced.
  fs::path target = fs::absolute(path);
  while (fs::is_symlink(target)) target = target.parent_path() / fs::read_symlink(target);

  std::random_device random;
  const fs::path temporary =
      target.parent_path() / (".gaussprop-" + std::to_string(random()) + std::to_string(random()));
  File file(std::fopen(temporary.c_str(), "wbxe"));
  require(file != nullptr, path);
  try {
    require(!replacing || fchmod(fileno(file.get()), old.st_mode & 0777) == 0, path);
    require(std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size(), path);
    require(std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0, path);
    require(std::fclose(file.release()) == 0, path);
    require(std::rename(temporary.c_str(), target.c_str()) == 0, path);
  } catch (...) {
    std::remove(temporary.c_str());
    throw;
  }
  flush_folder(target.parent_path());
}

Record load(const std::string& path) {
  struct stat status;
  require(find_file(path, status), path);
  const File file(std::fopen(path.c_str(), "rbe"));
  // A save may have replaced the file since it was found.
  require(file != nullptr && fstat(fileno(file.get()), &status) == 0, path);
  std::string bytes;
  const auto read_up_to = [&](std::size_t size) {
    const std::size_t held = bytes.size();
    bytes.resize(size);
    bytes.resize(held + std::fread(bytes.data() + held, 1, size - held, file.get()));
    require(!std::ferror(file.get()), path);
  };
  read_up_to(io::kHeaderSize);
  io::check_header(bytes, status.st_size);
  require_memory(2.0 * status.st_size, "the model file", "load it on a larger machine");
  read_up_to(status.st_size);
  return decode(bytes);
}

}  // namespace gaussprop
