#include "platform/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <optional>
#include <system_error>

#include "base/checks.hpp"

namespace gaussprop {
namespace {

namespace fs = std::filesystem;

/// The permissions of a new file, before the user's umask.
constexpr mode_t kNewFileMode = 0666;

/// Owns a file descriptor, or the -1 of a call that failed to open one.
class File {
 public:
  File(const fs::path& path, int flags)
      : descriptor_(open(path.c_str(), flags | O_CLOEXEC, kNewFileMode)) {}
  File(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  operator int() const { return descriptor_; }

 private:
  int descriptor_;
};

/// Throws the system's last error unless a call on `path` succeeded.
void require(bool succeeded, const std::string& path) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), path);
}

/// The permissions of the file at `path`, if there is one. Refuses a folder, a device or a pipe.
std::optional<mode_t> find_file(const std::string& path) {
  if (path.find('\0') != std::string::npos) refuse("path must not hold a null character");
  struct stat status;
  if (stat(path.c_str(), &status) != 0) {
    require(errno == ENOENT, path);
    return std::nullopt;
  }
  if (S_ISDIR(status.st_mode)) throw std::system_error(EISDIR, std::generic_category(), path);
  if (!S_ISREG(status.st_mode)) refuse("path must name a regular file");
  return status.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO);
}

bool has_name(int file, const fs::path& name) {
  struct stat opened, named;
  return fstat(file, &opened) == 0 && lstat(name.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

/// One call of replace_file. A writer locks its temporary file, and the system drops the lock when
/// the writer dies, so a temporary file that can be locked is abandoned. Their names are numbered
/// for each target, so that they can be found without listing a folder of any size.
struct Replacement {
  const std::string& path;
  std::string_view contents;
  /// Of the old file, if there is one.
  std::optional<mode_t> permissions;
  /// `path`, with symbolic links followed.
  fs::path target;

  fs::path temporary(int number) const {
    // The target's own name may be too long to add to.
    const auto hash = std::hash<std::string>()(target.filename());
    return target.parent_path() /
           (".gaussprop-" + std::to_string(hash) + "-" + std::to_string(number));
  }

  void remove_abandoned() const {
    // Writers that finished leave gaps in the numbers. This many to one path at once are rare.
    constexpr int kLongestGap = 8;
    for (int number = 0, gap = 0; gap < kLongestGap; ++number) {
      const fs::path name = temporary(number);
      const File file(name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK);
      gap = file < 0 ? gap + 1 : 0;
      if (file >= 0 && flock(file, LOCK_EX | LOCK_NB) == 0 && has_name(file, name)) {
        unlink(name.c_str());
      }
    }
  }

  bool fill(int file) const {
    if (permissions && fchmod(file, *permissions) != 0) return false;
    for (std::string_view rest = contents; !rest.empty();) {
      const ssize_t written = write(file, rest.data(), rest.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) rest.remove_prefix(written);
    }
    return fsync(file) == 0;
  }

  /// Renames a filled temporary file to the target, or else removes it and throws.
  void commit(const fs::path& name, bool filled) const {
    if (filled && rename(name.c_str(), target.c_str()) == 0) return;
    const std::system_error failure(errno, std::generic_category(), path);
    unlink(name.c_str());
    throw failure;
  }

  /// Writes a file that gets a name only when it is whole. False if the system cannot do that.
  bool through_unnamed_file() const {
#ifdef O_TMPFILE
    const File file(target.parent_path(), O_TMPFILE | O_WRONLY);
    if (file < 0) return false;
    require(fill(file), path);
    flock(file, LOCK_EX | LOCK_NB);
    const std::string source = "/proc/self/fd/" + std::to_string(file);
    const auto link_as = [&](const fs::path& name) {
      return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
    };
    if (link_as(target)) return true;
    // A link cannot replace a file. Only a rename can.
    for (int number = 0; errno == EEXIST; ++number) {
      const fs::path name = temporary(number);
      if (!link_as(name)) continue;
      commit(name, true);
      return true;
    }
#endif
    return false;
  }

  void through_named_file() const {
    for (int number = 0;; ++number) {
      const fs::path name = temporary(number);
      const File file(name, O_CREAT | O_EXCL | O_WRONLY);
      require(file >= 0 || errno == EEXIST, path);
      // A file system that has no locks fails otherwise, and no file counts as abandoned there.
      if (file < 0 || (flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)) continue;
      const bool filled = fill(file);
      // Another writer may have removed it before it was locked, or from a machine that does not
      // see this one's locks.
      if (has_name(file, name)) return commit(name, filled);
    }
  }
};

}  // namespace

std::string read_file(const std::string& path, std::size_t header_size,
                      const std::function<void(std::string_view, std::size_t)>& check) {
  require(find_file(path).has_value(), path);
  const File file(path, O_RDONLY);
  // The file may have been replaced since it was found.
  struct stat status;
  require(file >= 0 && fstat(file, &status) == 0, path);
  std::string bytes;
  const auto read_up_to = [&](std::size_t size) {
    std::size_t held = bytes.size();
    for (bytes.resize(size); held < bytes.size();) {
      const ssize_t got = read(file, &bytes[held], size - held);
      require(got >= 0 || errno == EINTR, path);
      if (got == 0) bytes.resize(held);
      if (got > 0) held += got;
    }
  };
  read_up_to(header_size);
  check(bytes, status.st_size);
  read_up_to(status.st_size);
  return bytes;
}

void replace_file(const std::string& path, std::string_view contents) {
  Replacement job{path, contents, find_file(path), fs::absolute(path)};
  require(!job.permissions || access(path.c_str(), W_OK) == 0, path);
  fs::path& target = job.target;
  while (fs::is_symlink(target)) target = target.parent_path() / fs::read_symlink(target);
  job.remove_abandoned();
  if (!job.through_unnamed_file()) job.through_named_file();
  // This makes the new name durable, where the file system can. The file has been replaced
  // already, so a failure here is not the caller's.
  fsync(File(target.parent_path(), O_RDONLY));
}

}  // namespace gaussprop
