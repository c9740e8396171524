#pragma once

#include <clang/AST/ASTContext.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/AST/RecordLayout.h>

#include <algorithm>
#include <optional>

#include "builder/generate/signature.hpp"
#include "support/format.hpp"
#include "support/text.hpp"

// All in the header: each source that includes Clang's takes half a minute to compile.

namespace opforge::internal {

/// Spells types, and lays them out.
class Types {
 public:
  explicit Types(clang::ASTContext& context) : context_(context), policy_(context.getLangOpts()) {
    policy_.SuppressUnwrittenScope = true;
    policy_.AnonymousTagLocations = false;
    policy_.AlwaysIncludeTypeForTemplateArgument = false;
  }

  [[nodiscard]] std::string spell(clang::QualType type) const {
    return tidy_type(type.getCanonicalType().getAsString(policy_));
  }

  /// As in `<float, 4>`, without trailing defaults; nothing if it names what has no name.
  [[nodiscard]] std::optional<std::string> spell(const clang::FunctionDecl& instance) const {
    const auto all = instance.getTemplateSpecializationArgs()->asArray();
    const clang::TemplateParameterList& parameters =
        *instance.getPrimaryTemplate()->getTemplateParameters();
    auto given = all;
    while (!given.empty() && given.size() <= parameters.size() &&
           clang::isSubstitutedDefaultArgument(context_, given.back(),
                                               parameters.getParam(given.size() - 1), all, 0)) {
      given = given.drop_back();
    }
    Strings arguments;
    for (const clang::TemplateArgument& whole : given) {
      const bool is_pack = whole.getKind() == clang::TemplateArgument::Pack;
      for (const clang::TemplateArgument& argument : is_pack ? whole.getPackAsArray() : whole) {
        if (argument.getKind() == clang::TemplateArgument::Type &&
            argument.getAsType()->hasUnnamedOrLocalType()) {
          return std::nullopt;
        }
        std::string text;
        llvm::raw_string_ostream out(text);
        context_.getCanonicalTemplateArgument(argument).print(policy_, out, /*IncludeType=*/false);
        arguments.push_back(tidy_type(text));
      }
    }
    return formatted("<{}>", join(arguments, ", "));
  }

  [[nodiscard]] Slot slot(std::string name, clang::QualType type, int depth = 0) const {
    type = type.getCanonicalType();
    Slot result{.name = std::move(name), .type = spell(type.getUnqualifiedType())};
    if (!has_size(type)) {
      return result;
    }
    result.size = context_.getTypeSizeInChars(type).getQuantity();
    result.is_pointer = type->isPointerType() || type->isReferenceType();
    const clang::QualType element =
        context_.getBaseElementType(result.is_pointer ? type->getPointeeType() : type);
    const bool by_element = result.is_pointer || type->isArrayType();
    result.is_const = element.isConstQualified();
    result.scalar =
        by_element ? element_named(core_name(element)) : scalar_named(core_name(element));
    if (has_size(element)) {
      result.element_size = context_.getTypeSizeInChars(element).getQuantity();
      result.element_alignment = context_.getTypeAlignInChars(element).getQuantity();
    }
    constexpr int deepest = 16;
    if (const auto* array = context_.getAsConstantArrayType(type);
        array != nullptr && depth < deepest) {
      result.length = array->getZExtSize();
      result.members = {slot("", array->getElementType(), depth + 1)};
    } else if (!result.is_pointer && result.scalar == Scalar::record && depth < deepest &&
               !add_members(type->getAsCXXRecordDecl(), 0, depth, result.members)) {
      result.members.clear();
    }
    if (result.type.starts_with("std::tuple<") && !by_element) {
      // Its elements are its bases' members, from the last to the first.
      std::ranges::reverse(result.members);
      for (std::size_t index = 0; index < result.members.size(); ++index) {
        result.members[index].name = std::to_string(index);
      }
    }
    return result;
  }

  /// Of an enum, the name of its integer type.
  [[nodiscard]] std::string core_name(clang::QualType type) const {
    const auto* enumeration = type->getAsEnumDecl();
    const bool known = enumeration != nullptr && !enumeration->getIntegerType().isNull();
    return spell(
        (known ? enumeration->getIntegerType() : type).getCanonicalType().getUnqualifiedType());
  }

 private:
  [[nodiscard]] bool has_size(clang::QualType type) const {
    const auto* record = context_.getBaseElementType(type)->getAsCXXRecordDecl();
    return !type->isIncompleteType() && !type->isDependentType() && !type->isFunctionType() &&
           !type->isUndeducedType() && (record == nullptr || !record->isInvalidDecl());
  }

  /// False if it cannot be filled in member by member.
  bool add_members(const clang::CXXRecordDecl* record, std::uint32_t offset, int depth,
                   Slots& members) const {
    constexpr std::size_t most_members = 8192;
    if (record == nullptr || record->isUnion() || record->isDynamicClass()) {
      return false;
    }
    const clang::ASTRecordLayout& layout = context_.getASTRecordLayout(record);
    for (const clang::CXXBaseSpecifier& base : record->bases()) {
      const auto* base_record = base.getType()->getAsCXXRecordDecl();
      if (base_record == nullptr ||
          !add_members(base_record, offset + layout.getBaseClassOffset(base_record).getQuantity(),
                       depth, members)) {
        return false;
      }
    }
    for (const clang::FieldDecl* field : record->fields()) {
      if (field->isBitField() || field->getName().empty() || ++member_count_ > most_members) {
        return false;
      }
      Slot& member =
          members.emplace_back(slot(field->getName().str(), field->getType(), depth + 1));
      member.offset = offset + layout.getFieldOffset(field->getFieldIndex()) / 8;
    }
    return true;
  }

  clang::ASTContext& context_;
  clang::PrintingPolicy policy_;
  mutable std::size_t member_count_ = 0;
};

}  // namespace opforge::internal
