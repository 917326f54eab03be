// NVRTC, by way of the host's compiler. A program becomes a library in the folder BUILD.

#include <filesystem>
#include <fstream>
#include <regex>

#include "driver.h"

struct Program {
    std::string source, library;
};

SUCCEEDS(nvrtcGetProgramLog)

extern "C" {

int nvrtcCreateProgram(Program** program, const char* source) { return *program = new Program{source}, 0; }
int nvrtcDestroyProgram(Program** program) { return delete *program, 0; }
int nvrtcGetProgramLogSize(Program*, size_t* bytes) { return *bytes = 0, 0; }
int nvrtcGetCUBINSize(Program* program, size_t* bytes) { return *bytes = program->library.size() + 1, 0; }
int nvrtcGetCUBIN(Program* program, char* image) { return strcpy(image, program->library.c_str()), 0; }

int nvrtcCompileProgram(Program* program, int count, const char** options) {
    std::string source = "#include \"" SOURCES "/device.h\"\n", table = "extern \"C\" Kernels kernels = {";
    for (std::string option : std::vector(options, options + count)) {
        if (option.starts_with("-D")) source += "#define " + option.replace(option.find('='), 1, " ").substr(2) + "\n";
    }
    std::regex names("\nKERNEL (\\w+)"), rounding("asm\\(\"cvt.rn.bf16x2.*");
    source += std::regex_replace(program->source, rounding, "both = to_bf16(low) | to_bf16(high) << 16;");
    for (std::sregex_iterator found(source.begin(), source.end(), names), end; found != end; ++found) {
        table += found->format("{\"$1\", kernel($1)},");
    }
    std::string path = BUILD "/" + std::to_string(std::hash<std::string>()(source));
    program->library = path + ".so";
    if (std::filesystem::exists(program->library)) return 0;
    std::ofstream(path + ".cpp") << source << table << "};\n";
    std::string flags = "-std=c++20 -O2 -w -shared -fPIC -Wl,-Bsymbolic -fno-gnu-unique -ffp-contract=off "
                        "-fno-strict-aliasing -march=native";
    std::string files = " '" + path + ".cpp' '" BUILD "/libcuda.so' -o '" + program->library + "'";
    const int COMPILATION_ERROR = 6;
    return system(("c++ " + flags + files).c_str()) == 0 ? 0 : COMPILATION_ERROR;
}
}
