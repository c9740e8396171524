// Puts the file that OPFORGE_CONTENTS names into the module. See
// builder/generate/module_contents.hpp.

asm(".pushsection .opforge, \"a\"\n"
    ".globl opforge_contents, opforge_contents_end\n"
    ".hidden opforge_contents, opforge_contents_end\n"
    "opforge_contents:\n"
    ".incbin \"" OPFORGE_CONTENTS
    "\"\n"
    "opforge_contents_end:\n"
    ".popsection");
