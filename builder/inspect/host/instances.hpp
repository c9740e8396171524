#pragma once

#include <clang/AST/ASTContext.h>

#include <map>

#include "builder/generate/module_contents.hpp"

namespace opforge::internal {

/// Describes kernels and variables in the words that NVRTC is asked for them in.
class InstanceList {
 public:
  explicit InstanceList(clang::ASTContext& context);

  /// `symbol` is its name on the GPU.
  void add(const clang::ValueDecl& declaration, std::string symbol);
  /// Whether the user's files declare a variable on the GPU that code may change.
  [[nodiscard]] bool sees_shared_variables(const clang::DeclContext& scope) const;
  [[nodiscard]] const Instances& instances() const { return instances_; }

 private:
  [[nodiscard]] bool is_users(const clang::Decl& declaration) const;
  [[nodiscard]] std::string text_of(clang::QualType type) const;
  [[nodiscard]] std::string name_of(const clang::NamedDecl& declaration) const;
  void add_facts(clang::QualType type, Instance& instance);
  void add_members(const std::string& owner, const clang::RecordDecl& record, std::uint64_t start,
                   Instance& instance);
  /// False if the instance has it already.
  bool add_fact(const std::string& fact, Instance& instance);

  clang::ASTContext& context_;
  clang::PrintingPolicy policy_;
  Instances instances_;
  std::map<std::string, std::size_t> fact_indexes_;
};

}  // namespace opforge::internal
