#include "support/hash.hpp"

#include <sodium.h>

#include "support/fields.hpp"

namespace opforge::internal {
namespace {

/// Lets libsodium pick its vectorised code. Its portable code gives the same hashes.
void start_sodium() {
  [[maybe_unused]] static const int status = sodium_init();
}

}  // namespace

Digest Digest::of(std::string_view data) {
  start_sodium();
  Digest digest;
  crypto_generichash_blake2b(digest.bytes.data(), digest.bytes.size(),
                             reinterpret_cast<const unsigned char*>(data.data()), data.size(),
                             nullptr, 0);
  return digest;
}

Digest Digest::of_fields(const Strings& fields) {
  return of(pack_fields(fields));
}

std::optional<Digest> Digest::from_hex(std::string_view hex) {
  Digest digest;
  if (hex.size() != 2 * digest.bytes.size() ||
      sodium_hex2bin(digest.bytes.data(), digest.bytes.size(), hex.data(), hex.size(), nullptr,
                     nullptr, nullptr) != 0) {
    return std::nullopt;
  }
  return digest;
}

std::string Digest::hex() const {
  return to_hex({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

std::string to_hex(std::string_view bytes) {
  std::string hex(2 * bytes.size(), '\0');
  sodium_bin2hex(hex.data(), hex.size() + 1, reinterpret_cast<const unsigned char*>(bytes.data()),
                 bytes.size());
  return hex;
}

std::string hmac(std::string_view secret, std::initializer_list<std::string_view> parts) {
  start_sodium();
  crypto_auth_hmacsha256_state state;
  crypto_auth_hmacsha256_init(&state, reinterpret_cast<const unsigned char*>(secret.data()),
                              secret.size());
  for (const std::string_view part : parts) {
    crypto_auth_hmacsha256_update(&state, reinterpret_cast<const unsigned char*>(part.data()),
                                  part.size());
  }
  std::string code(hmac_size, '\0');
  crypto_auth_hmacsha256_final(&state, reinterpret_cast<unsigned char*>(code.data()));
  return code;
}

bool are_equal_in_fixed_time(std::string_view first, std::string_view second) {
  return first.size() == second.size() &&
         sodium_memcmp(first.data(), second.data(), first.size()) == 0;
}

std::string random_name() {
  start_sodium();
  std::string bytes(12, '\0');
  randombytes_buf(bytes.data(), bytes.size());
  return to_hex(bytes);
}

}  // namespace opforge::internal
