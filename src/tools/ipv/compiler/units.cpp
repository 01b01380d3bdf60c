// Stores units in object files, and finds them again.
#include "compiler.h"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/Module.h>
#include <llvm/Object/Archive.h>
#include <llvm/Object/ELFObjectFile.h>
#include <llvm/Support/xxhash.h>

#include <iomanip>
#include <sstream>

using namespace llvm;

namespace ipv
{
namespace
{

constexpr const char *MAGIC = "mpipmem-ipv-unit-1";

// `ld -r` puts one unit after another.
std::vector<Unit> decode(const std::string &path, StringRef section)
{
    std::vector<Unit> units;
    std::istringstream stream(section.str());
    for (std::string magic; stream >> magic;) {
        Unit unit;
        size_t options = 0;
        size_t bytes = 0;
        stream >> unit.hasPragma >> unit.sourceHash >> options;
        for (std::string word; options > 0 && stream >> std::quoted(word); options--)
            unit.options.push_back(word);
        stream >> bytes;
        unit.bitcode.resize(std::min(bytes, section.size()));
        if (magic != MAGIC ||
            !stream.ignore().read(unit.bitcode.data(), std::streamsize(unit.bitcode.size())))
            throw Error{path, "it is damaged, or from another version of mpipmem-ipv: rebuild it"};
        units.push_back(unit);
    }
    return units;
}

template <typename Value> Value orThrow(const std::string &path, Expected<Value> value)
{
    if (!value)
        throw Error{path, toString(value.takeError())};
    return std::move(*value);
}

ObjectFile read(const std::string &path, const object::ELFObjectFileBase &elf)
{
    ObjectFile file;
    for (object::ELFSectionRef section : elf.sections()) {
        StringRef name = orThrow(path, section.getName());
        if (name == UNIT_SECTION)
            file.units = decode(path, orThrow(path, section.getContents()));
        file.hasVariables |= (section.getFlags() & ELF::SHF_WRITE) && section.getSize() > 0 &&
                             !name.startswith(".data.rel.ro");
    }
    for (object::SymbolRef symbol : elf.symbols()) {
        uint32_t flags = orThrow(path, symbol.getFlags());
        file.hasVariables |= (flags & object::SymbolRef::SF_Common) != 0;
        if (flags & object::SymbolRef::SF_Global)
            (flags & object::SymbolRef::SF_Undefined ? file.undefined : file.defined)
                .push_back(orThrow(path, symbol.getName()).str());
    }
    return file;
}

} // namespace

uint64_t hashText(const std::string &text)
{
    return xxHash64(text);
}

std::string encode(const Unit &unit)
{
    std::ostringstream stream;
    stream << MAGIC << ' ' << unit.hasPragma << ' ' << unit.sourceHash << ' '
           << unit.options.size();
    for (const std::string &word : unit.options)
        stream << ' ' << std::quoted(word);
    stream << ' ' << unit.bitcode.size() << '\n' << unit.bitcode;
    return stream.str();
}

std::vector<ObjectFile> readObjects(const std::string &path)
{
    std::vector<ObjectFile> files;
    auto add = [&](object::Binary &binary, bool isMember) {
        auto *elf = dyn_cast<object::ELFObjectFileBase>(&binary);
        if (!elf || !elf->isRelocatableObject())
            return;
        files.push_back(read(path, *elf));
        files.back().isMember = isMember;
    };
    // What cannot be read is the linker's to complain of.
    auto file = expectedToOptional(object::createBinary(path));
    auto *archive = file ? dyn_cast<object::Archive>(file->getBinary()) : nullptr;
    if (archive) {
        llvm::Error error = llvm::Error::success();
        for (const object::Archive::Child &member : archive->children(error))
            if (auto binary = expectedToOptional(member.getAsBinary()))
                add(**binary, true);
        consumeError(std::move(error));
    } else if (file) {
        add(*file->getBinary(), false);
    }
    return files;
}

ObjectFile describe(const Unit &unit)
{
    LLVMContext context;
    std::unique_ptr<Module> module =
        orThrow("mpipmem-ipv", getLazyBitcodeModule(MemoryBufferRef(unit.bitcode, ""), context));
    ObjectFile file{{unit}, {}, {}};
    for (const GlobalValue &symbol : module->global_values())
        if (!symbol.hasLocalLinkage())
            (symbol.isDeclarationForLinker() ? file.undefined : file.defined)
                .push_back(symbol.getName().str());
    return file;
}

} // namespace ipv
