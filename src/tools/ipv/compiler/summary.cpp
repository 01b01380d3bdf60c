// Runs the analyses on a loop, and gathers what the runtime and the user must be told.
#include "effects.h"

#include <llvm/Demangle/Demangle.h>

#include <set>

using namespace llvm;

namespace ipv
{
namespace
{

constexpr int64_t SMALL = 4096; // as the runtime has it

// u[top][0] and u[][] are both u.
std::string withoutIndices(StringRef name)
{
    std::string plain;
    int depth = 0;
    for (char letter : name) {
        depth += letter == '[';
        if (depth == 0 && letter != ' ')
            plain += letter;
        depth -= letter == ']';
    }
    return plain;
}

class Summarizer
{
  public:
    Summarizer(MainLoop &loop, const Clocks &clocks, const Words &statelessFunctions)
        : loop(loop), clocks(clocks), statelessFunctions(statelessFunctions),
          layout(loop.function->getParent()->getDataLayout()), flat(loop), paths(flat),
          effects(flat, paths), slice(flat, paths, effects)
    {
    }

    Summary run()
    {
        summary.codeHash = slice.codeHash;
        readPragma();
        findFlagsAndDoubts();
        addInputs();
        BasicBlock *test = findEntryTest(loop);
        auto flatTest =
            find_if(flat.blocks, [&](BasicBlock *any) { return flat.real(any) == test; });
        scratch = findScratch(flat, effects, test ? *flatTest : nullptr);
        for (Effect effect : effects.all) {
            if (!slice.values.count(effect.instruction))
                effect.flags &= IPV_PRINTS;
            auto *load = dyn_cast<LoadInst>(effect.instruction);
            if (effect.flags && load && !load->getType()->isFloatingPointTy() &&
                effects.isInvariant(*load))
                effect.flags |= IPV_CONSTANT;
            effect.flags &= ~IPV_FOLLOWS;
            add(effect);
        }
        addLinks();
        std::stable_sort(summary.effects.begin(), summary.effects.end(),
                         [](const auto &a, const auto &b) {
                             return a.second.address.path < b.second.address.path;
                         });
        if (test && any_of(summary.effects,
                           [](const auto &any) { return any.second.flags & IPV_SCRATCH; })) {
            summary.entryTest = test;
            summary.flags |= IPV_LATE;
        }
        return summary;
    }

  private:
    bool isListed(StringRef clause, StringRef name) const
    {
        auto found = listed.find(clause.str());
        return found != listed.end() && found->second.count(withoutIndices(name));
    }

    // A table of rows, a std::vector or a structure is saved with all that it points to.
    void addWithPointers(const PragmaItem &item)
    {
        Type *type = item.address->getType()->getPointerElementType();
        auto size = int64_t(layout.getTypeAllocSize(type));
        auto *bytes = dyn_cast<ConstantInt>(item.number);
        for (Address address : paths.addressesOf(item.address)) {
            if (paths.all[address.path].root && !isa<GlobalVariable>(paths.all[address.path].root))
                paths.all[address.path].name.text = item.name.str();
            address = bytes && bytes->getSExtValue() == size ? address : spread(address, size);
            Addresses all = paths.reachable(address, type, flat.marker);
            if (!type->isPointerTy())
                add({address, size, IPV_WRITES | IPV_MIXED, flat.marker});
            for (const Address &further : all) {
                Type *pointer = paths.all[further.path].type;
                named.insert(further.path);
                if (!pointer || !pointer->getPointerElementType()->isPointerTy())
                    add({spread(further, 1), 1, IPV_WRITES | (further.isMixed ? IPV_MIXED : 0),
                         flat.marker});
            }
        }
        std::string hidden = hiddenAccess(loop, nullptr);
        loop.versionsUnnamed |= hidden.empty();
        loop.notes.push_back(item.name.str() + (hidden.empty()
                                                    ? ": traced: a large block behind it may stay "
                                                      "in place, and separate rows are copied"
                                                    : ": copied: " + hidden));
    }

    void readPragma()
    {
        for (const PragmaItem &item : flat.items())
            listed[item.clause.str()].insert(withoutIndices(item.name));
        for (const PragmaItem &item : flat.items()) {
            if (item.clause == "keep")
                summary.flags |= IPV_KEEP;
            else if (item.clause == "every" && item.name == "auto")
                summary.flags |= IPV_AUTO;
            else if (item.clause.empty() &&
                     holdsPointers(item.address->getType()->getPointerElementType()))
                addWithPointers(item);
            else if (item.clause.empty())
                for (const Address &address : paths.addressesOf(baseOf(item.address)))
                    named.insert(address.path);
        }
    }

    void doubt(const std::string &reason)
    {
        std::string note = "warning: a run will not resume, since " + reason;
        if (summary.doubt.empty())
            summary.doubt = reason;
        if (!is_contained(loop.notes, note))
            loop.notes.push_back(note);
    }

    void checkCall(CallBase &call, std::set<std::string> &seen)
    {
        std::string symbol = calleeName(call).str();
        std::string name = StringRef(demangle(symbol)).split('(').first.str();
        if (StringRef(name).startswith("__isoc99_"))
            name.erase(0, strlen("__isoc99_"));
        if (symbol.empty() || !isExternal(call) || !seen.insert(symbol).second ||
            isListed("trust", name))
            return;
        std::string where = "the loop calls " + name + " at " + locationOf(call);
        if (readsOutside(symbol))
            doubt(where + ", whose result may differ in another run: if it cannot, add trust(" +
                  name + ")");
        else if (classify(call) == Callee::Opaque && !isStateless(symbol) &&
                 !is_contained(statelessFunctions, symbol))
            doubt(where + ", which is out of sight: compile it with mpipmem-ipv, or add trust(" +
                  name + ") if it uses only its arguments");
    }

    void findFlagsAndDoubts()
    {
        std::set<std::string> seen;
        summary.flags |= IPV_ALONE;
        for (Instruction *instruction : flat.instructions()) {
            auto *call = dyn_cast<CallBase>(instruction);
            if (call && communicates(*call))
                summary.flags &= ~IPV_ALONE;
            if (StringRef name = calleeName(*instruction);
                name.startswith("MPI_Win_") || name.startswith("MPI_Start"))
                summary.flags |= IPV_SHARES;
            if (call && callsOpenMp(*call))
                summary.flags |= IPV_THREADS;
            if (!slice.values.count(instruction))
                continue;
            if (call)
                checkCall(*call, seen);
            if (isa<IntToPtrInst>(instruction) && paths.addressesOf(instruction).empty())
                doubt("the loop makes a pointer of an integer at " + locationOf(*instruction) +
                      ": keep it in a pointer");
        }
    }

    // Computes a value of the loop before it, in the real function.
    Value *hoist(Value *value, IRBuilder<> &builder)
    {
        if (!flat.contains(value))
            return flat.real(value);
        Instruction *copy = cast<Instruction>(value)->clone();
        for (Use &operand : copy->operands())
            operand.set(hoist(operand, builder));
        copy->setDebugLoc({});
        copy->dropUnknownNonDebugMetadata();
        return builder.Insert(copy);
    }

    std::string nameOfBound(Value *value)
    {
        if (!flat.contains(value))
            return isa<Constant>(value) ? "bound" : nameOfValue(flat.real(value));
        auto *instruction = cast<Instruction>(value);
        if (effects.of(instruction).empty())
            return nameOfBound(instruction->getOperand(0));
        Address address = effects.of(instruction)[0].address;
        return nameOfMember(paths.all[address.path].name, address, false).text;
    }

    void addInputs()
    {
        IRBuilder<> builder(loop.preheader->getTerminator());
        for (Use *bound : slice.bounds) {
            if (clocks.isTime(flat.real(*bound)))
                continue;
            Value *value = hoist(*bound, builder);
            bool isSigned = !cast<CmpInst>(bound->getUser())->isUnsigned();
            value = builder.CreateCast(
                CastInst::getCastOpcode(value, isSigned, builder.getDoubleTy(), true), value,
                builder.getDoubleTy());
            summary.bounds.push_back({nameOfBound(*bound), value, 0});
        }
        for (Value *input : slice.inputs) {
            Value *real = flat.real(input);
            if (!real->getType()->isPointerTy() && !clocks.isTime(real))
                summary.inputs.push_back({nameOfValue(real), real, 0});
        }
        // Even a pointer that is only compared or stored must be the same.
        for (Value *value : slice.values) {
            auto *user = flat.contains(value) ? dyn_cast<User>(value) : nullptr;
            if (!user || isa<CallBase>(user))
                continue;
            for (Value *operand : user->operands())
                for (const Address &address : paths.addressesOf(operand))
                    used.insert(address.path);
        }
    }

    bool isLarge(const Effect &effect) const
    {
        const Address &at = effect.address;
        Value *root = paths.all[at.path].root;
        if (!at.stride || at.from < at.to)
            return std::max(effect.bytes, at.to - at.from) > SMALL;
        auto *local = dyn_cast_or_null<AllocaInst>(root);
        if (!isa_and_nonnull<GlobalVariable>(root) && (!local || local->isArrayAllocation()))
            return true;
        Type *type = local ? local->getAllocatedType() : cast<GlobalVariable>(root)->getValueType();
        return type->isSized() && int64_t(layout.getTypeAllocSize(type)) > SMALL;
    }

    void noteUnnamed(const std::string &name, const Effect &effect)
    {
        if (!isLarge(effect) || isListed("scratch", name) || !noted.insert(name).second)
            return;
        std::string written = "written at " + locationOf(*effect.instruction);
        if (effect.flags & IPV_SCRATCH) {
            loop.notes.push_back(name + ": not saved: it is not named, and is " + written +
                                 " before it is read");
            return;
        }
        // Behind a `void *`, most paths mix up the types of several callers and lead nowhere.
        const Path &path = paths.all[effect.address.path];
        if (path.root || path.name.type)
            loop.notes.push_back(name + ": saved, though not named: what is " + written +
                                 " may outlive the iteration");
        loop.versionsUnnamed |= hiddenAccess(loop, nullptr).empty();
    }

    void add(Effect effect)
    {
        unsigned number = effect.address.path;
        const Path &path = paths.all[number];
        auto *global = dyn_cast_or_null<GlobalVariable>(path.root);
        if (isa_and_nonnull<Function>(path.root) || (global && global->isConstant()))
            effect.flags &= ~(IPV_WRITES | IPV_POINTERS);
        if (path.isLocal || !(effect.flags & ~IPV_MIXED) ||
            !distinct.emplace(effect.address.key(), effect.bytes, effect.flags).second)
            return;
        const Address &at = effect.address;
        bool isWhole = at.stride && at.from == at.to && (effect.flags & IPV_WRITES);
        std::string name = isWhole ? path.name.text : nameOfMember(path.name, at, false).text;
        bool isNamed = named.count(number) || isListed("", name);
        effect.flags |= isListed("trust", name) ? IPV_TRUSTED : 0;
        if (effect.flags & IPV_WRITES) {
            if (isNamed)
                effect.flags |= IPV_NAMED;
            else if (scratch.count(number) && !(summary.flags & IPV_KEEP) && isLarge(effect))
                effect.flags |= IPV_SCRATCH;
            if (!isNamed && effect.instruction != flat.marker)
                noteUnnamed(name, effect);
        }
        effect.instruction = nullptr;
        summary.effects.emplace_back(name, effect);
        used.insert(number);
    }

    // The ways to the paths that are used.
    void addLinks()
    {
        for (size_t i = 0; i < used.size(); i++) {
            const Path &path = paths.all[used[i]];
            if (path.root)
                summary.roots.push_back({path.name.text, flat.real(path.root), used[i]});
            for (const Address &link : path.links)
                add({link, sizeof(void *), IPV_FOLLOWS, nullptr, used[i]});
        }
    }

    MainLoop &loop;
    const Clocks &clocks;
    const Words &statelessFunctions;
    const DataLayout &layout;
    FlatLoop flat;
    Paths paths;
    Effects effects;
    Slice slice;

    Summary summary;
    std::map<std::string, std::set<std::string>> listed; // the pragma's names, by clause
    DenseSet<unsigned> named, scratch;
    SetVector<unsigned> used;
    std::set<std::string> noted;
    std::set<std::tuple<decltype(Address().key()), int64_t, int64_t>> distinct;
};

} // namespace

Summary summarize(MainLoop &loop, const Clocks &clocks, const Words &statelessFunctions)
{
    return Summarizer(loop, clocks, statelessFunctions).run();
}

} // namespace ipv
