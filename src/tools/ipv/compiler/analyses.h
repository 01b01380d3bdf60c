// LLVM's analyses of one function.
#ifndef IPV_ANALYSES_H
#define IPV_ANALYSES_H

#include <llvm/ADT/Triple.h>
#include <llvm/Analysis/AssumptionCache.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ScalarEvolution.h>
#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/IR/Dominators.h>

namespace ipv
{

struct Analyses {
    explicit Analyses(llvm::Function &function)
        : target(llvm::Triple(function.getParent()->getTargetTriple())), library(target),
          assumptions(function), dominators(function), loops(dominators),
          evolution(function, library, assumptions, dominators, loops)
    {
    }

    llvm::TargetLibraryInfoImpl target;
    llvm::TargetLibraryInfo library;
    llvm::AssumptionCache assumptions;
    llvm::DominatorTree dominators;
    llvm::LoopInfo loops;
    llvm::ScalarEvolution evolution;
};

} // namespace ipv

#endif
