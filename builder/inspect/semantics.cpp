#include "builder/inspect/semantics.hpp"

#include <clang/AST/ASTContext.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/AST/Expr.h>
#include <clang/AST/RecordLayout.h>
#include <clang/Basic/SourceManager.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>

#include "support/format.hpp"

namespace opforge::internal {
namespace {

constexpr std::string_view entry_variable = "opforge_entry";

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

class Collector {
 public:
  Collector(const Program& program, const Excerpt& excerpt, clang::ASTContext& context)
      : program_(program), excerpt_(excerpt), context_(context), types_(context) {}

  Parsed run() {
    visit(*context_.getTranslationUnitDecl());
    return std::move(result_);
  }

 private:
  void visit(const clang::DeclContext& scope) {
    for (const clang::Decl* declaration : scope.decls()) {
      if (llvm::isa<clang::NamespaceDecl, clang::LinkageSpecDecl>(declaration)) {
        visit(*llvm::cast<clang::DeclContext>(declaration));
      } else if (const auto* variable = llvm::dyn_cast<clang::VarDecl>(declaration)) {
        visit(*variable);
      } else if (const clang::FunctionDecl* function = declaration->getAsFunction()) {
        visit(*function);
      }
    }
  }

  void visit(const clang::VarDecl& variable) {
    if (variable.getIdentifier() != nullptr &&
        variable.getName() == llvm::StringRef(entry_variable)) {
      read_entry(variable);
      return;
    }
    const std::size_t index = declaration_of(variable);
    if (index != nowhere && program_[index].on_device && !program_[index].is_shared &&
        variable.isThisDeclarationADefinition() != clang::VarDecl::DeclarationOnly) {
      const std::string name = program_[index].scope + variable.getNameAsString();
      Slot slot =
          variable.isInvalidDecl() ? Slot{.name = name} : types_.slot(name, variable.getType());
      slot.is_const = context_.getBaseElementType(variable.getType()).isConstQualified();
      result_.variables.push_back(std::move(slot));
    }
  }

  void visit(const clang::FunctionDecl& function) {
    const std::size_t index = declaration_of(function);
    if (index == nowhere || !program_[index].is_kernel ||
        program_[index].kind != Declaration::Kind::function) {
      return;
    }
    // A template may be declared alone, and defined only in its specializations.
    const clang::FunctionTemplateDecl* primary = function.getPrimaryTemplate();
    const clang::FunctionDecl* pattern =
        primary != nullptr ? primary->getTemplatedDecl() : &function;
    const bool is_stray = primary == nullptr && program_[index].is_specialization;
    if (is_stray || program_[index].body == program_[index].end ||
        !seen_.insert(pattern->getCanonicalDecl()).second) {
      return;
    }
    pattern = pattern->getDefinition() != nullptr ? pattern->getDefinition() : pattern;
    ParsedKernel kernel{.declarations = declarations_of(*pattern)};
    const Token& name = program_.stream().tokens[program_[index].name_at];
    kernel.outline = {.name = program_.qualified_name(index),
                      .file = program_.stream().files[name.file].name,
                      .line = static_cast<int>(name.line)};
    Strings types;
    for (const clang::ParmVarDecl* parameter : pattern->parameters()) {
      types.push_back(kernel.outline.parameters.emplace_back(describe(*parameter, *pattern)).type);
    }
    kernel.signature = formatted("({})", join(types, ", "));
    if (const clang::FunctionTemplateDecl* whole = pattern->getDescribedFunctionTemplate()) {
      read_template(*whole, kernel);
    }
    result_.kernels.push_back(std::move(kernel));
  }

  void read_template(const clang::FunctionTemplateDecl& whole, ParsedKernel& kernel) const {
    for (const clang::NamedDecl* parameter : *whole.getTemplateParameters()) {
      kernel.outline.template_parameters.push_back(describe(*parameter));
    }
    for (const clang::FunctionDecl* instance : whole.specializations()) {
      const auto kind = instance->getTemplateSpecializationKind();
      if (kind == clang::TSK_ExplicitSpecialization) {
        const auto more = declarations_of(*instance);
        kernel.declarations.insert(kernel.declarations.end(), more.begin(), more.end());
      }
      const bool used = instance->isReferenced() ||
                        kind == clang::TSK_ExplicitInstantiationDefinition ||
                        kind == clang::TSK_ExplicitSpecialization;
      if (const auto text = used ? types_.spell(*instance) : std::nullopt) {
        kernel.outline.instances.push_back(*text);
      }
    }
  }

  [[nodiscard]] TemplateParameter describe(const clang::NamedDecl& parameter) const {
    TemplateParameter described{.name = parameter.getNameAsString(), .type = "typename"};
    const auto* type = llvm::dyn_cast<clang::TemplateTypeParmDecl>(&parameter);
    if (type != nullptr && type->hasDefaultArgument()) {
      described.fallback = written(type->getDefaultArgument().getSourceRange());
    }
    if (const auto* value = llvm::dyn_cast<clang::NonTypeTemplateParmDecl>(&parameter)) {
      described.type = written({value->getBeginLoc(), value->getTypeSpecEndLoc()});
      described.fallback = value->hasDefaultArgument() ? fallback_of(*value) : "";
    }
    described.type +=
        parameter.isTemplateParameterPack() && !described.type.ends_with("...") ? "..." : "";
    return described;
  }

  /// A number if it is one, since the name of a constant may hold only in the kernel's namespace.
  [[nodiscard]] std::string fallback_of(const clang::NonTypeTemplateParmDecl& value) const {
    const clang::TemplateArgumentLoc& fallback = value.getDefaultArgument();
    const clang::Expr* expression =
        fallback.getArgument().getKind() == clang::TemplateArgument::Expression
            ? fallback.getArgument().getAsExpr()
            : nullptr;
    const clang::QualType type = value.getType();
    if (expression != nullptr && !expression->isValueDependent() && type->isIntegerType() &&
        !type->isBooleanType() && !type->isEnumeralType()) {
      if (const auto number = expression->getIntegerConstantExpr(context_)) {
        return llvm::toString(*number, 10);
      }
    }
    return written(fallback.getSourceRange());
  }

  [[nodiscard]] OutlineParameter describe(const clang::ParmVarDecl& parameter,
                                          const clang::FunctionDecl& function) const {
    OutlineParameter described{.name = parameter.getNameAsString()};
    described.type = written_type(parameter);
    described.pointer = parameter.getType()->isPointerType();
    const clang::QualType core =
        described.pointer ? parameter.getType()->getPointeeType() : parameter.getType();
    const auto* generic = core->getAs<clang::TemplateTypeParmType>();
    const clang::FunctionTemplateDecl* whole = function.getDescribedFunctionTemplate();
    if (generic != nullptr && whole != nullptr &&
        generic->getIndex() < whole->getTemplateParameters()->size()) {
      described.deduces = whole->getTemplateParameters()->getParam(generic->getIndex())->getName();
    } else if (!core->isDependentType() && !parameter.isInvalidDecl()) {
      const std::string name = types_.core_name(core);
      described.scalar = name_of(described.pointer ? element_named(name) : scalar_named(name));
    }
    return described;
  }

  void read_entry(const clang::VarDecl& variable) {
    const auto* address = llvm::dyn_cast_or_null<clang::UnaryOperator>(
        variable.getInit() != nullptr ? variable.getInit()->IgnoreParenCasts() : nullptr);
    const auto* function = llvm::dyn_cast_or_null<clang::FunctionDecl>(
        address != nullptr ? address->getSubExpr()->getReferencedDeclOfCallee() : nullptr);
    if (function == nullptr) {
      return;
    }
    ParsedEntry entry{.declarations = declarations_of(*function)};
    if (const clang::FunctionTemplateDecl* primary = function->getPrimaryTemplate()) {
      const auto more = declarations_of(*primary->getTemplatedDecl());
      entry.declarations.insert(entry.declarations.end(), more.begin(), more.end());
    }
    const clang::FunctionDecl* named = function->getDefinition();
    for (const clang::ParmVarDecl* parameter :
         (named != nullptr ? named : function)->parameters()) {
      const std::string name = parameter->getNameAsString();
      entry.parameters.push_back(parameter->isInvalidDecl()
                                     ? Slot{.name = name}
                                     : types_.slot(name, parameter->getType()));
    }
    result_.entry = std::move(entry);
  }

  [[nodiscard]] std::size_t token_of(clang::SourceLocation location) const {
    const clang::SourceManager& sources = context_.getSourceManager();
    const auto [file, offset] = sources.getDecomposedExpansionLoc(location);
    return file == sources.getMainFileID() ? excerpt_.token_at(offset) : nowhere;
  }

  [[nodiscard]] std::size_t declaration_of(const clang::Decl& declaration) const {
    const std::size_t token = token_of(declaration.getLocation());
    return token == nowhere ? nowhere : program_.declarations().of_token[token];
  }

  [[nodiscard]] std::vector<std::size_t> declarations_of(
      const clang::FunctionDecl& function) const {
    std::vector<std::size_t> found;
    for (const clang::FunctionDecl* each : function.redecls()) {
      const std::size_t index = declaration_of(*each);
      if (index != nowhere && program_[index].kind == Declaration::Kind::function) {
        found.push_back(index);
      }
    }
    return found;
  }

  [[nodiscard]] std::string written(clang::SourceRange range) const {
    const std::size_t end = token_of(range.getEnd());
    return end == nowhere
               ? ""
               : spell_tokens(program_.stream(), token_of(range.getBegin()), end + 1, nowhere);
  }

  /// Taken from the tokens, which are right even where Clang does not know the type.
  [[nodiscard]] std::string written_type(const clang::ParmVarDecl& parameter) const {
    const TokenStream& stream = program_.stream();
    const Declarations& declarations = program_.declarations();
    std::size_t begin = token_of(parameter.getBeginLoc());
    if (begin == nowhere) {
      return types_.spell(parameter.getType());
    }
    while (!is_among(stream.text(begin - 1), " ( , ") && begin > 0) {
      --begin;
    }
    std::size_t end = begin;
    while (!stream.text(end).empty() && !is_among(stream.text(end), " , ) = ")) {
      const std::size_t closed =
          stream.text(end) == "<" ? after_angles(stream, declarations, end) : nowhere;
      end = is_among(stream.text(end), " ( [ ") ? declarations.partner[end] : end;
      end = closed != nowhere ? closed : end + 1;
    }
    return spell_tokens(stream, begin, end,
                        parameter.getName().empty() ? nowhere : token_of(parameter.getLocation()));
  }

  static std::string spell_tokens(const TokenStream& stream, std::size_t begin, std::size_t end,
                                  std::size_t left_out) {
    std::string text;
    for (std::size_t at = begin; at < end; ++at) {
      const std::string_view word = stream.text(at);
      if (at != left_out && !is_among(word, " __restrict__ __restrict __grid_constant__ ")) {
        const bool spaced =
            !text.empty() &&
            (text.back() == ',' || (is_identifier_character(word[0]) &&
                                    (is_identifier_character(text.back()) || text.back() == '*')));
        text.append(spaced ? " " : "").append(word);
      }
    }
    return text;
  }

  const Program& program_;
  const Excerpt& excerpt_;
  clang::ASTContext& context_;
  Types types_;
  Parsed result_;
  std::set<const clang::FunctionDecl*> seen_;
};

}  // namespace

Parsed parse(const Program& program, Excerpt excerpt, const Inspection& inspection,
             const std::string& entry) {
  if (!entry.empty()) {
    excerpt.tokens.emplace_back(excerpt.input.main.size(), nowhere);
    // The variable has Clang lay out each parameter's type, which naming the kernel does not.
    excerpt.input.main += formatted(
        "\nauto {0} = &{1};\ntemplate <class... T> char opforge_sizes(void (*)(T...), "
        "char (*)[(sizeof(T) + ... + 1)] = nullptr);\nchar opforge_size = opforge_sizes({0});\n",
        entry_variable, entry);
  }
  Parsed parsed;
  auto errors = run_parser(inspection, excerpt.input, [&](clang::ASTContext& context) {
    parsed = Collector(program, excerpt, context).run();
  });
  parsed.errors = std::move(errors);
  return parsed;
}

}  // namespace opforge::internal
