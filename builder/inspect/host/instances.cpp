#include "builder/inspect/host/instances.hpp"

#include <clang/AST/Attr.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/AST/RecordLayout.h>
#include <clang/Basic/SourceManager.h>

#include <algorithm>

#include "support/format.hpp"

namespace opforge::internal {

namespace {

bool has_name(clang::QualType type);
bool has_name(const clang::NamedDecl& declaration);

bool have_names(llvm::ArrayRef<clang::TemplateArgument> arguments) {
  return std::ranges::all_of(arguments, [](const clang::TemplateArgument& argument) {
    switch (argument.getKind()) {
      case clang::TemplateArgument::Type:
        return has_name(argument.getAsType());
      case clang::TemplateArgument::Integral:
        return has_name(argument.getIntegralType());
      case clang::TemplateArgument::Pack:
        return have_names(argument.getPackAsArray());
      case clang::TemplateArgument::Declaration: {
        // Clang prints a function without its template arguments.
        const auto* function = argument.getAsDecl()->getAsFunction();
        return has_name(*argument.getAsDecl()) &&
               (function == nullptr || function->getTemplateSpecializationArgs() == nullptr);
      }
      default:
        return true;
    }
  });
}

/// Whether code at the end of the file can write it.
bool has_name(const clang::NamedDecl& declaration) {
  if (declaration.getAccess() == clang::AS_private ||
      declaration.getAccess() == clang::AS_protected ||
      declaration.getParentFunctionOrMethod() != nullptr) {
    return false;
  }
  const auto* tag = llvm::dyn_cast<clang::TagDecl>(&declaration);
  const auto* instance = llvm::dyn_cast<clang::ClassTemplateSpecializationDecl>(&declaration);
  const auto* owner = llvm::dyn_cast<clang::RecordDecl>(declaration.getDeclContext());
  return (tag == nullptr || tag->hasNameForLinkage()) &&
         (instance == nullptr || have_names(instance->getTemplateArgs().asArray())) &&
         (owner == nullptr || has_name(*owner));
}

bool has_name(clang::QualType type) {
  type = type.getCanonicalType();
  if (const clang::QualType pointee = type->getPointeeType(); !pointee.isNull()) {
    return has_name(pointee);
  }
  if (const auto* function = type->getAs<clang::FunctionProtoType>()) {
    return has_name(function->getReturnType()) &&
           std::ranges::all_of(function->param_types(), [](auto each) { return has_name(each); });
  }
  const auto* tag = type->getBaseElementTypeUnsafe()->getAsTagDecl();
  return tag == nullptr || has_name(*tag);
}

bool shares_name(const clang::NamedDecl& declaration) {
  return !declaration.getDeclContext()
              ->getRedeclContext()
              ->lookup(declaration.getDeclName())
              .isSingleResult();
}

}  // namespace

InstanceList::InstanceList(clang::ASTContext& context)
    : context_(context), policy_(context.getLangOpts()) {
  // Inline namespaces differ between the compilers: CUB's holds the list of architectures.
  policy_.SuppressInlineNamespace =
      llvm::to_underlying(clang::PrintingPolicy::SuppressInlineNamespaceMode::All);
  policy_.SuppressUnwrittenScope = true;
  policy_.PrintAsCanonical = true;
  policy_.FullyQualifiedName = true;
  policy_.AlwaysIncludeTypeForTemplateArgument = true;
  policy_.UsePreferredNames = false;
  policy_.UseEnumerators = false;
  policy_.SplitTemplateClosers = false;
  policy_.Restrict = false;
}

bool InstanceList::is_users(const clang::Decl& declaration) const {
  return !context_.getSourceManager().isInSystemHeader(declaration.getLocation());
}

std::string InstanceList::text_of(clang::QualType type) const {
  return type.getCanonicalType().getUnqualifiedType().getAsString(policy_);
}

std::string InstanceList::name_of(const clang::NamedDecl& declaration) const {
  std::string name;
  llvm::raw_string_ostream stream(name);
  const auto* function = declaration.getAsFunction();
  const auto* arguments = function == nullptr ? nullptr : function->getTemplateSpecializationArgs();
  if (arguments == nullptr) {
    declaration.getNameForDiagnostic(stream, policy_, /*Qualified=*/true);
  } else {
    declaration.printQualifiedName(stream, policy_);
    clang::printTemplateArgumentList(stream, arguments->asArray(), policy_);
  }
  return name;
}

void InstanceList::add(const clang::ValueDecl& declaration, std::string symbol) {
  const clang::PresumedLoc place =
      context_.getSourceManager().getPresumedLoc(declaration.getLocation());
  const auto* kernel = declaration.getAsFunction();
  Instance instance{
      .symbol = std::move(symbol),
      .name = name_of(declaration),
      .place = place.isValid() ? formatted("{}:{}", place.getFilename(), place.getLine()) : "",
      .is_variable = kernel == nullptr};
  bool is_named = has_name(declaration);
  std::vector<clang::QualType> types = {declaration.getType()};
  if (kernel != nullptr) {
    types = kernel->getType()->castAs<clang::FunctionProtoType>()->getParamTypes();
    const auto* arguments = kernel->getTemplateSpecializationArgs();
    is_named &= arguments == nullptr || have_names(arguments->asArray());
  }
  Strings sizes;
  Strings spelled;
  for (const clang::QualType type : types) {
    sizes.push_back(
        std::to_string(context_.getTypeSizeInChars(type.getNonReferenceType()).getQuantity()));
    spelled.push_back(text_of(type));
    add_facts(type, instance);
    const auto* pointee = type->getPointeeCXXRecordDecl();
    if (pointee != nullptr && is_users(*pointee)) {
      add_facts(type->getPointeeType(), instance);
    }
  }
  instance.sizes = join(sizes, ", ");
  if (is_named) {
    instance.address =
        kernel != nullptr && shares_name(declaration)
            ? formatted("static_cast<void (*)({})>(&{})", join(spelled, ", "), instance.name)
            : "&" + instance.name;
  }
  instances_.share_variables |= instance.is_variable;
  instances_.list.push_back(std::move(instance));
}

bool InstanceList::add_fact(const std::string& fact, Instance& instance) {
  const auto [entry, is_new] = fact_indexes_.emplace(fact, instances_.facts.size());
  if (is_new) {
    instances_.facts.push_back(fact);
  }
  if (std::ranges::count(instance.facts, entry->second) > 0) {
    return false;
  }
  instance.facts.push_back(entry->second);
  return true;
}

void InstanceList::add_facts(clang::QualType type, Instance& instance) {
  type = context_.getBaseElementType(type.getCanonicalType());
  const clang::CXXRecordDecl* record = type->getAsCXXRecordDecl();
  if (record == nullptr || !record->hasDefinition() || !has_name(type)) {
    return;
  }
  const std::string name = text_of(type);
  const auto extent = context_.getTypeInfoInChars(type);
  if (!add_fact(formatted("sizeof({}) == {}", name, extent.Width.getQuantity()), instance)) {
    return;
  }
  add_fact(formatted("alignof({}) == {}", name, extent.Align.getQuantity()), instance);
  // Both compilers read the same headers of NVIDIA's, whose inner names depend on the compiler.
  if (name.starts_with("cub::") || name.starts_with("cuda::") || name.starts_with("thrust::") ||
      name.starts_with("__")) {
    return;
  }
  for (const clang::CXXBaseSpecifier& base : record->bases()) {
    if (!base.getType()->getAsCXXRecordDecl()->isEmpty()) {
      add_facts(base.getType(), instance);
    }
  }
  // What stands in for std::array has another name for its one member.
  if (is_users(*record) || record->getNumFields() > 1) {
    add_members(name, *record, 0, instance);
  }
}

void InstanceList::add_members(const std::string& owner, const clang::RecordDecl& record,
                               std::uint64_t start, Instance& instance) {
  for (const clang::FieldDecl* member : record.fields()) {
    const std::uint64_t offset = start + (context_.getFieldOffset(member) / 8);
    const clang::QualType type = member->getType();
    if (member->isAnonymousStructOrUnion()) {
      add_members(owner, *type->getAsRecordDecl(), offset, instance);
    } else if (!member->isBitField() && !type->isReferenceType() && !type->isIncompleteType()) {
      const std::string name = member->getNameAsString();
      add_fact(formatted("OPFORGE_OFFSET({}, {}) == {}", name, owner, offset), instance);
      add_fact(formatted("sizeof({}::{}) == {}", owner, name,
                         context_.getTypeSizeInChars(type).getQuantity()),
               instance);
      add_facts(type, instance);
    }
  }
}

bool InstanceList::sees_shared_variables(const clang::DeclContext& scope) const {
  // What is in the precompiled header is not loaded for this.
  return std::ranges::any_of(scope.noload_decls(), [&](const clang::Decl* declaration) {
    if (!is_users(*declaration)) {
      return false;
    }
    if (llvm::isa<clang::NamespaceDecl, clang::LinkageSpecDecl>(declaration)) {
      return sees_shared_variables(*llvm::cast<clang::DeclContext>(declaration));
    }
    const auto* pattern = llvm::dyn_cast<clang::VarTemplateDecl>(declaration);
    const auto* variable = pattern == nullptr ? llvm::dyn_cast<clang::VarDecl>(declaration)
                                              : pattern->getTemplatedDecl();
    return variable != nullptr && variable->hasAttr<clang::CUDADeviceAttr>() &&
           !variable->hasAttr<clang::CUDASharedAttr>() &&
           !context_.getBaseElementType(variable->getType()).isConstQualified();
  });
}

}  // namespace opforge::internal
