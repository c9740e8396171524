#include "builder/inspect/semantics.hpp"

#include <clang/AST/ASTContext.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/AST/Expr.h>
#include <clang/Basic/SourceManager.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>

#include "builder/inspect/types.hpp"
#include "support/format.hpp"

namespace opforge::internal {
namespace {

constexpr std::string_view entry_variable = "opforge_entry";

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
